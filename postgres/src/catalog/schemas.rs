//! The catalog's tables, with PostgreSQL 15's columns. Those for what withy lacks, such as triggers, are
//! empty, and have only the columns that tools ask for.

use super::values::Val;
use crate::types::{Base, Field, Ty};

pub(super) struct Schema {
    pub name: &'static str,
    pub oid: i64,
    /// Each is `name:type`, and perhaps `=default`. With no default a bool is false, a number 0 and
    /// anything else NULL.
    columns: &'static str,
}

const fn schema(name: &'static str, oid: i64, columns: &'static str) -> Schema {
    Schema { name, oid, columns }
}

#[rustfmt::skip]
pub(super) static SCHEMAS: &[Schema] = &[
    schema("pg_am", 2601, "oid:oid amname:name amhandler:regproc amtype:\"char\""),
    schema("pg_attrdef", 2604, "oid:oid adrelid:oid adnum:int2 adbin:text"),
    schema("pg_attribute", 1249, "attrelid:oid attname:name atttypid:oid attstattarget:int4=-1 attlen:int2 attnum:int2
        attndims:int4 attcacheoff:int4=-1 atttypmod:int4 attbyval:bool attalign:\"char\"=i attstorage:\"char\"=p
        attcompression:\"char\"= attnotnull:bool atthasdef:bool atthasmissing:bool attidentity:\"char\"=
        attgenerated:\"char\"= attisdropped:bool attislocal:bool=t attinhcount:int4 attcollation:oid attacl:text[]
        attoptions:text[] attfdwoptions:text[]"),
    schema("pg_class", 1259, "oid:oid relname:name relnamespace:oid reltype:oid reloftype:oid relowner:oid=10 relam:oid
        relfilenode:oid reltablespace:oid relpages:int4 reltuples:float4 relallvisible:int4 reltoastrelid:oid
        relhasindex:bool relisshared:bool relpersistence:\"char\"=p relkind:\"char\" relnatts:int2 relchecks:int2
        relhasrules:bool relhastriggers:bool relhassubclass:bool relrowsecurity:bool relforcerowsecurity:bool
        relispopulated:bool=t relreplident:\"char\"=d relispartition:bool relrewrite:oid relacl:text[]
        reloptions:text[] relpartbound:text"),
    schema("pg_collation", 3456, "oid:oid collname:name collnamespace:oid collowner:oid collprovider:\"char\""),
    schema("pg_constraint", 2606, "oid:oid conname:name connamespace:oid contype:\"char\" condeferrable:bool
        condeferred:bool convalidated:bool=t conrelid:oid contypid:oid conindid:oid conparentid:oid confrelid:oid
        confupdtype:\"char\"= confdeltype:\"char\"= confmatchtype:\"char\"= conislocal:bool=t coninhcount:int4
        connoinherit:bool conkey:int2[] confkey:int2[] conbin:text"),
    schema("pg_database", 1262, "oid:oid datname:name datdba:oid=10 encoding:int4=6 datlocprovider:\"char\"=c
        datistemplate:bool datallowconn:bool=t datconnlimit:int4=-1 dattablespace:oid datcollate:text=C
        datctype:text=C.UTF-8 daticulocale:text datacl:text[]"),
    schema("pg_depend", 2608, "classid:oid objid:oid objsubid:int4 refclassid:oid refobjid:oid refobjsubid:int4
        deptype:\"char\""),
    schema("pg_description", 2609, "objoid:oid classoid:oid objsubid:int4 description:text"),
    schema("pg_enum", 3501, "oid:oid enumtypid:oid enumsortorder:float4 enumlabel:name"),
    schema("pg_extension", 3079, "oid:oid extname:name extnamespace:oid extversion:text"),
    schema("pg_index", 2610, "indexrelid:oid indrelid:oid indnatts:int2 indnkeyatts:int2 indisunique:bool
        indnullsnotdistinct:bool indisprimary:bool indisexclusion:bool indimmediate:bool=t indisclustered:bool
        indisvalid:bool indcheckxmin:bool indisready:bool=t indislive:bool=t indisreplident:bool indkey:int2vector
        indcollation:int2vector indclass:int2vector indoption:int2vector indexprs:text indpred:text"),
    schema("pg_indexes", 12_043, "schemaname:name tablename:name indexname:name tablespace:name indexdef:text"),
    schema("pg_inherits", 2611, "inhrelid:oid inhparent:oid inhseqno:int4 inhdetachpending:bool"),
    schema("pg_namespace", 2615, "oid:oid nspname:name nspowner:oid=10 nspacl:text[]"),
    schema("pg_opclass", 2616, "oid:oid opcmethod:oid opcname:name opcnamespace:oid opcintype:oid opcdefault:bool"),
    schema("pg_partitioned_table", 3350, "partrelid:oid partstrat:\"char\" partnatts:int2 partdefid:oid"),
    schema("pg_policy", 3256, "oid:oid polname:name polrelid:oid polcmd:\"char\" polpermissive:bool polroles:oid[]
        polqual:text polwithcheck:text"),
    schema("pg_proc", 1255, "oid:oid proname:name pronamespace:oid proowner:oid prokind:\"char\" prorettype:oid"),
    schema("pg_publication", 6104, "oid:oid pubname:name pubowner:oid puballtables:bool"),
    schema("pg_publication_namespace", 6237, "oid:oid pnpubid:oid pnnspid:oid"),
    schema("pg_publication_rel", 6106, "oid:oid prpubid:oid prrelid:oid prqual:text prattrs:int2vector"),
    schema("pg_range", 3541, "rngtypid:oid rngsubtype:oid rngmultitypid:oid"),
    schema("pg_rewrite", 2618, "oid:oid rulename:name ev_class:oid ev_type:\"char\" ev_enabled:\"char\""),
    schema("pg_roles", 12_000, "oid:oid rolname:name rolsuper:bool rolinherit:bool=t rolcreaterole:bool
        rolcreatedb:bool rolcanlogin:bool=t rolreplication:bool rolconnlimit:int4=-1 rolbypassrls:bool"),
    schema("pg_sequence", 2224, "seqrelid:oid seqtypid:oid seqstart:int8 seqincrement:int8 seqmax:int8 seqmin:int8
        seqcache:int8 seqcycle:bool"),
    schema("pg_settings", 12_104, "name:text setting:text"),
    schema("pg_statistic_ext", 3381, "oid:oid stxrelid:oid stxname:name stxnamespace:oid stxstattarget:int4
        stxkind:\"char\"[]"),
    schema("pg_tables", 12_033, "schemaname:name tablename:name tableowner:name tablespace:name hasindexes:bool
        hasrules:bool hastriggers:bool rowsecurity:bool"),
    schema("pg_tablespace", 1213, "oid:oid spcname:name spcowner:oid"),
    schema("pg_trigger", 2620, "oid:oid tgrelid:oid tgname:name tgenabled:\"char\" tgisinternal:bool"),
    schema("pg_type", 1247, "oid:oid typname:name typnamespace:oid=11 typowner:oid=10 typlen:int2 typbyval:bool
        typtype:\"char\"=b typcategory:\"char\" typispreferred:bool typisdefined:bool=t typdelim:\"char\"=, typrelid:oid
        typelem:oid typarray:oid typinput:regproc typnotnull:bool typbasetype:oid typtypmod:int4=-1 typndims:int4
        typcollation:oid typdefault:text"),
    schema("pg_views", 12_028, "schemaname:name viewname:name viewowner:name definition:text"),
];

pub(super) fn find(name: &str) -> Option<&'static Schema> {
    SCHEMAS.iter().find(|it| it.name == name)
}

impl Schema {
    /// Each with its default.
    pub fn columns(&self) -> Vec<(Field, Val)> {
        let column = |text: &str| {
            let mut parts = text.split([':', '=']);
            let name = parts.next().unwrap_or_default().to_owned();
            let ty = parts
                .next()
                .and_then(Ty::named)
                .expect("the catalog's types are known");
            let default = match (ty.base, parts.next()) {
                _ if ty.is_array => Val::Null,
                (Base::Bool, given) => Val::Bool(given.is_some()),
                (Base::Oid | Base::Int2 | Base::Int4 | Base::Int8 | Base::Float4, given) => {
                    Val::Int(given.and_then(|it| it.parse().ok()).unwrap_or(0))
                }
                (_, given) => given.into(),
            };
            (Field { name, ty }, default)
        };
        self.columns.split_whitespace().map(column).collect()
    }
}
