//! A folder with a CA and the certificate that it signed for a cluster's nodes.
//!
//! No key is ever replaced, and `node.crt` is replaced in one step, so the files always belong
//! together.

use std::collections::BTreeSet;
use std::error::Error;
use std::fs::{self, File};
use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use withy_client::{CA_FILE, NODE_FILE, NODE_KEY_FILE, NODE_NAME};
use x509_parser::extensions::GeneralName;
use x509_parser::pem::parse_x509_pem;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const CA_KEY_FILE: &str = "ca.key";
const DAY: Duration = Duration::from_secs(86_400);
const CA_DAYS: u32 = 7_305;
const NODE_DAYS: u32 = 730;

pub struct Issued {
    pub is_new_ca: bool,
    pub hosts: BTreeSet<String>,
    pub expiry: SystemTime,
}

/// Reads a host's name or IP address.
pub fn parse_host(text: &str) -> std::result::Result<String, String> {
    let host = text.trim().trim_matches(['[', ']']).to_lowercase();
    let is_label = |label: &str| {
        !label.is_empty()
            && label
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    let name = host.strip_prefix("*.").unwrap_or(&host);
    match host.parse::<IpAddr>() {
        Ok(address) => Ok(address.to_string()),
        Err(_) if name.split('.').all(is_label) && name.contains(char::is_alphabetic) => Ok(host),
        Err(_) => Err("a host is a name or an IP address, with no port".to_owned()),
    }
}

/// Signs `node.crt` anew, for `hosts` and those that it had. What is missing of the rest is made
/// first.
pub fn issue(folder: &Path, hosts: Vec<String>) -> Result<Issued> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    let lock = File::open(folder)?;
    lock.lock()?;
    let is_new_ca = !folder.join(CA_FILE).exists();
    let is_in_use = !is_new_ca || folder.join(NODE_FILE).exists();
    let can_sign = !is_new_ca && folder.join(CA_KEY_FILE).exists();
    if is_in_use && !can_sign {
        return Err(
            format!("it lacks {CA_FILE} or {CA_KEY_FILE}; run this where the CA was made").into(),
        );
    }
    let ca_key = key(folder, CA_KEY_FILE)?;
    if is_new_ca {
        let mut ca = subject(
            &format!("withy CA {:08x}", rand::random::<u32>()),
            Vec::new(),
            CA_DAYS,
        )?;
        ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        ca.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        write(folder, CA_FILE, &ca.self_signed(&ca_key)?.pem(), 0o644)?;
    }
    let ca_pem = fs::read_to_string(folder.join(CA_FILE))?;
    let (_rest, ca) = parse_x509_pem(ca_pem.as_bytes())?;
    if ca.parse_x509()?.public_key().raw != ca_key.subject_public_key_info() {
        return Err(format!("{CA_KEY_FILE} is not the key of {CA_FILE}").into());
    }
    let hosts: BTreeSet<_> = hosts
        .into_iter()
        .chain(hosts_in(&folder.join(NODE_FILE))?)
        .collect();
    let mut node = subject(NODE_NAME, hosts.iter().cloned().collect(), NODE_DAYS)?;
    node.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    node.extended_key_usages = vec![ServerAuth, ClientAuth];
    node.use_authority_key_identifier_extension = true;
    let signed = node.signed_by(
        &key(folder, NODE_KEY_FILE)?,
        &Issuer::from_ca_cert_pem(&ca_pem, ca_key)?,
    )?;
    write(folder, NODE_FILE, &signed.pem(), 0o644)?;
    Ok(Issued {
        is_new_ca,
        hosts,
        expiry: node.not_after.into(),
    })
}

/// It is valid from a day ago, for machines whose clocks are behind.
fn subject(name: &str, hosts: Vec<String>, days: u32) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    let now = SystemTime::now();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.serial_number = Some(rand::random::<u64>().into());
    params.not_before = (now - DAY).into();
    params.not_after = (now + DAY * days).into();
    Ok(params)
}

fn key(folder: &Path, file: &str) -> Result<KeyPair> {
    if !folder.join(file).exists() {
        write(folder, file, &KeyPair::generate()?.serialize_pem(), 0o600)?;
    }
    // A parser's own message could quote the key.
    KeyPair::from_pem(&fs::read_to_string(folder.join(file))?)
        .map_err(|_| format!("{file} is no PKCS #8 key").into())
}

fn hosts_in(certificate: &Path) -> Result<Vec<String>> {
    if !certificate.exists() {
        return Ok(Vec::new());
    }
    let pem = parse_x509_pem(&fs::read(certificate)?)?.1;
    let parsed = pem.parse_x509()?;
    let host = |name: &GeneralName| match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => {
            let address = <[u8; 4]>::try_from(bytes)
                .map(IpAddr::from)
                .or(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
            address.ok().map(|address| address.to_string())
        }
        _ => None,
    };
    Ok(parsed
        .subject_alternative_name()?
        .iter()
        .flat_map(|it| &it.value.general_names)
        .filter_map(host)
        .collect())
}

fn write(folder: &Path, file: &str, text: &str, mode: u32) -> Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(text.as_bytes())?;
    draft
        .as_file()
        .set_permissions(fs::Permissions::from_mode(mode))?;
    draft.as_file().sync_all()?;
    draft.persist(folder.join(file))?;
    Ok(File::open(folder)?.sync_all()?)
}
