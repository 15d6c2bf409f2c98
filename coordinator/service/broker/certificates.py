"""The fleet's own certificate authority for TLS, and the broker's certificate under it.

Invites carry the authority's certificate, so a broker needs no public name and no renewals.
"""

import ipaddress
from collections.abc import Sequence
from datetime import datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from coordinator.store import FleetStore

# A meter's clock may be decades wrong at boot, and it must connect all the same.
_ALWAYS = (datetime(1970, 1, 1), datetime(9999, 12, 31))
_AUTHORITY = "edge-sdk fleet"


def fleet_authority(store: FleetStore) -> tuple[str, str]:
    """Return the fleet's certificate and its key, in PEM. They are made on first use, and kept in the store."""
    with store.db.transaction():
        if store.db.get("authority") is None:
            key = ec.generate_private_key(ec.SECP256R1())
            # Of the nine uses, only key_cert_sign and crl_sign.
            usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
            builder = _builder(_AUTHORITY, key, key).add_extension(usage, critical=True)
            builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            store.db.set("authority", _pem(builder.sign(key, hashes.SHA256()), key))
        certificate, secret = store.db.get("authority")
    return certificate, secret


def new_server(authority_key: str, hosts: Sequence[str], *, peer: bool = False) -> tuple[str, str]:
    """Return a certificate for these hosts and loopback, and its key. A `peer` may also connect to other nodes."""
    hosts = list(dict.fromkeys([*hosts, "localhost", "127.0.0.1"]))
    uses = [ExtendedKeyUsageOID.SERVER_AUTH]
    if peer:
        uses.append(ExtendedKeyUsageOID.CLIENT_AUTH)
    signer = serialization.load_pem_private_key(authority_key.encode(), None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    key = ec.generate_private_key(ec.SECP256R1())
    builder = _builder("broker", key, signer).add_extension(x509.SubjectAlternativeName(map(_name, hosts)), False)
    builder = builder.add_extension(x509.ExtendedKeyUsage(uses), False)
    return _pem(builder.sign(signer, hashes.SHA256()), key)


def _builder(name: str, key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    issuer, subject = (x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, each)]) for each in (_AUTHORITY, name))
    return (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number(), *_ALWAYS)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False)
    )


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


def _pem(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> tuple[str, str]:
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem).decode(), secret.decode()
