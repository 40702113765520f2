"""Queries of kinds that the 22 of TPC-H have little of. Each has one right answer, also after writes."""

from versus_sql.queries import Query

OF_TPCH = [
    Query(
        "H1",
        """select place, count(*) as n, sum(o_totalprice) as total
        from (select o_totalprice,
                     row_number() over (partition by o_custkey order by o_totalprice desc, o_orderkey) as place
              from orders) ranked
        where place <= 3 group by place order by place""",
        "top 3 of each group",
    ),
    Query(
        "H2",
        """select l_shipmode, count(distinct l_partkey) as parts, count(distinct l_suppkey) as suppliers
        from lineitem where l_shipdate >= date '1995-01-01' and l_shipdate < date '1996-01-01'
        group by l_shipmode order by l_shipmode""",
        "distinct counts",
    ),
    Query(
        "H3",
        """select l_returnflag, count(*) as n, sum(l_quantity) as quantity
        from lineitem where l_comment like '%express%deposits%' and l_shipinstruct <> 'NONE'
        group by l_returnflag order by l_returnflag""",
        "string filter",
    ),
    Query(
        "H4",
        """select cast(date_trunc('month', l_shipdate) as date) as bucket, count(*) as n,
               sum(l_extendedprice * (1 - l_discount)) as revenue
        from lineitem group by 1 order by bucket""",
        "months",
    ),
    Query(
        "H5",
        """select c_mktsegment, count(*) as n, sum(c_acctbal) as balance
        from customer
        where exists (select 1 from orders where o_custkey = c_custkey and o_totalprice > 300000)
          and not exists (select 1 from orders where o_custkey = c_custkey and o_orderstatus = 'P')
        group by c_mktsegment order by c_mktsegment""",
        "semi and anti join",
    ),
    Query(
        "H6",
        """select n_name, o_orderpriority, count(*) as n, sum(o_totalprice) as total
        from orders join customer on o_custkey = c_custkey join nation on c_nationkey = n_nationkey
        group by rollup (n_name, o_orderpriority)""",
        "rollup of a join",
    ),
]

OF_FLIGHTS = [
    Query(
        "F1",
        """select carrier, count(*) as n, avg(arr_delay) as delay, max(dep_delay) as worst
        from flights group by carrier order by carrier""",
        "aggregate",
    ),
    Query(
        "F2",
        """select arr_delay, carrier, flight, month, day, origin, dest
        from flights where arr_delay is not null
        order by arr_delay desc, carrier, flight, month, day, origin, dest limit 20""",
        "top 20",
    ),
    Query(
        "F3",
        """select dest, count(distinct tailnum) as aircraft, count(distinct carrier) as carriers
        from flights group by dest order by dest""",
        "distinct counts",
    ),
    Query(
        "F4",
        """select carrier, count(*) as n, sum(dep_delay) as delay
        from (select carrier, dep_delay,
                     lag(arr_delay) over (partition by tailnum order by time_hour, carrier, flight) as inbound
              from flights where tailnum is not null) legs
        where inbound > 30 group by carrier order by carrier""",
        "window",
    ),
    Query(
        "F5",
        """select cast(date_trunc('week', time_hour) as date) as bucket, origin, count(*) as n,
               sum(case when dep_delay > 15 then 1 else 0 end) as late
        from flights group by 1, 2 order by bucket, origin""",
        "weeks",
    ),
    Query(
        "F6",
        """select model, count(*) as n, sum(seats) as capacity, avg(air_time) as minutes
        from flights join planes on flights.tailnum = planes.tailnum
        where lower(manufacturer) like '%airbus%' and dest like 'S%'
        group by model order by model""",
        "join with string filters",
    ),
]
