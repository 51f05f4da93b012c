"""Keys, JWTs and certificates for test servers."""

import base64
import binascii
import hashlib
import json
import secrets
from datetime import UTC, datetime, timedelta

import nkeys
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

OPERATOR, ACCOUNT, USER = 14 << 3, 0, 20 << 3
_SEED = 18 << 3


def key_pair(role):
    raw = bytes([_SEED | role >> 5, (role & 31) << 3]) + secrets.token_bytes(32)
    seed = base64.b32encode(raw + binascii.crc_hqx(raw, 0).to_bytes(2, "little")).rstrip(b"=")
    return nkeys.from_seed(seed)


def _jwt(issuer, subject, claims):
    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    body = {"iat": 1, "iss": issuer.public_key.decode(), "sub": subject.public_key.decode()}
    body |= {"jti": hashlib.sha256(subject.public_key).hexdigest(), "nats": {**claims, "version": 2}}
    signed = b".".join(encode(json.dumps(part).encode()) for part in ({"typ": "JWT", "alg": "ed25519-nkey"}, body))
    return (signed + b"." + encode(issuer.sign(signed))).decode()


def operator_setup(tiers=(), **tier_limits):
    """A server's config in operator mode, and the creds file of a user whose account has these tiers, such as R1."""
    operator, system, account, user = map(key_pair, (OPERATOR, ACCOUNT, ACCOUNT, USER))
    unlimited = dict.fromkeys(("subs", "data", "payload"), -1)
    storage = dict.fromkeys(("mem_storage", "disk_storage", "streams", "consumer"), -1)
    limits = {
        **unlimited,
        "conn": -1,
        **({"tiered_limits": dict.fromkeys(tiers, storage | tier_limits)} if tiers else storage),
    }
    accounts = {
        system.public_key.decode(): _jwt(operator, system, {"type": "account"}),
        account.public_key.decode(): _jwt(operator, account, {"type": "account", "limits": limits}),
    }
    config = (
        f"operator: {_jwt(operator, operator, {'type': 'operator'})}\nsystem_account: {system.public_key.decode()}\n"
        f"resolver: MEMORY\nresolver_preload: {json.dumps(accounts)}"
    )
    creds = (
        f"-----BEGIN NATS USER JWT-----\n{_jwt(account, user, {'type': 'user', **unlimited})}\n"
        "------END NATS USER JWT------\n\n*** IMPORTANT ***\n\n"
        f"-----BEGIN USER NKEY SEED-----\n{user.seed.decode()}\n------END USER NKEY SEED------\n"
    )
    return config, creds


def write_certificate(folder, host, issuer=None, *, is_authority=False):
    """Gives the paths of the certificate and its key. Without such a pair as `issuer`, it is its own authority.

    Like those of older EKS and GKE clusters, it has no key identifiers.
    """
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, host)])
    signer = x509.load_pem_x509_certificate(issuer[0].read_bytes()).subject if issuer else subject
    certificate = (
        x509.CertificateBuilder(signer, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .add_extension(x509.BasicConstraints(is_authority, None), critical=True)
        .sign(serialization.load_pem_private_key(issuer[1].read_bytes(), None) if issuer else key, hashes.SHA256())
    )
    pem, paths = serialization.Encoding.PEM, (folder / f"{host}.crt", folder / f"{host}.key")
    paths[0].write_bytes(certificate.public_bytes(pem))
    paths[1].write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    return paths
