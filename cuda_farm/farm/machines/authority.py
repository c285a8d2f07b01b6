"""The certificate authority of a farm's own machines. Its key stays in the user's own folder."""

import os
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from cuda_farm.config.user_folder import authority_certificate, authority_folder
from cuda_farm.core.errors import FarmError
from cuda_farm.farm.account import Account
from cuda_farm.farm.deployment import stack_outputs

AUTHORITY_DAYS, MACHINE_DAYS = 20 * 365, 2 * 365
CLOCK_SLACK = timedelta(hours=1)
PEM = serialization.Encoding.PEM


class Authority:
    def __init__(self, stack_name: str) -> None:
        self.folder, self._stack_name = authority_folder(stack_name), stack_name
        self._certificate_file = authority_certificate(stack_name)
        self._key_file, self._issued = self.folder / "authority.key", self.folder / "issued"

    @property
    def certificate(self) -> x509.Certificate:
        return x509.load_pem_x509_certificate(self._certificate_file.read_bytes())

    def ensure(self) -> str:
        """Creates it, unless it exists. Returns its certificate."""
        if not self._certificate_file.exists():
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            key = ec.generate_private_key(ec.SECP256R1())
            common_name = f"cuda-farm {self._stack_name}"[:64]
            name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
            draft = _draft(name, key, days=AUTHORITY_DAYS, is_authority=True).issuer_name(name)
            write_private(self._key_file, _key_text(key))
            self._certificate_file.write_bytes(draft.sign(key, hashes.SHA256()).public_bytes(PEM))
        return self._certificate_file.read_text()

    def require_to_be(self, deployed: str) -> None:
        trusted = x509.load_pem_x509_certificates(deployed.encode())
        if not (self._key_file.exists() and self.certificate in trusted):
            raise FarmError(
                f"{self.folder} doesn't hold the authority that this farm trusts. Run this where "
                "the farm's first on-premises fleet was deployed from, or copy that folder here."
            )

    def issue(self, machine: str, fleet_id: str) -> tuple[x509.Certificate, str]:
        """A certificate and its private key. The fleet's role trusts the unit that it names."""
        key, own_key = ec.generate_private_key(ec.SECP256R1()), self._key()
        parts = {NameOID.ORGANIZATIONAL_UNIT_NAME: fleet_id, NameOID.COMMON_NAME: machine}
        name = x509.Name([x509.NameAttribute(*part) for part in parts.items()])
        certificate = (
            _draft(name, key, days=MACHINE_DAYS, is_authority=False)
            .issuer_name(self.certificate.subject)
            .add_extension(_identifier_of(own_key), critical=False)
            .sign(own_key, hashes.SHA256())
        )
        return certificate, _key_text(key)

    def remember(self, certificate: x509.Certificate) -> None:
        self._issued.mkdir(exist_ok=True)
        self._file_of(certificate).write_bytes(certificate.public_bytes(PEM))

    def forget(self, certificate: x509.Certificate) -> None:
        self._file_of(certificate).unlink()

    def issued(self) -> list[x509.Certificate]:
        """Those that haven't been revoked, for any farm of this name."""
        files = sorted(self._issued.glob("*.pem"))
        return [x509.load_pem_x509_certificate(file.read_bytes()) for file in files]

    def revocation_list(self, serials: Iterable[int]) -> bytes:
        now, key = datetime.now(UTC) - CLOCK_SLACK, self._key()
        revoked = [x509.RevokedCertificateBuilder(serial, now).build() for serial in serials]
        return (
            x509.CertificateRevocationListBuilder(revoked_certificates=revoked)
            .issuer_name(self.certificate.subject)
            .last_update(now)
            .next_update(self.certificate.not_valid_after_utc)
            .add_extension(_identifier_of(key), critical=False)
            .add_extension(x509.CRLNumber(len(revoked)), critical=False)
            .sign(key, hashes.SHA256())
            .public_bytes(PEM)
        )

    def _file_of(self, certificate: x509.Certificate) -> Path:
        return self._issued / f"{certificate.serial_number:x}.pem"

    def _key(self) -> ec.EllipticCurvePrivateKey:
        key = serialization.load_pem_private_key(self._key_file.read_bytes(), password=None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        return key


def machine_of(certificate: x509.Certificate) -> tuple[str, str]:
    """Its name and its fleet's ID."""
    parts = {part.oid: str(part.value) for part in certificate.subject}
    return parts[NameOID.COMMON_NAME], parts[NameOID.ORGANIZATIONAL_UNIT_NAME]


def trusted_certificate(account: Account, anchor_arn: str) -> str:
    reply = account.client("rolesanywhere").get_trust_anchor(trustAnchorId=id_in(anchor_arn))
    return str(reply["trustAnchor"]["source"]["sourceData"]["x509CertificateData"])


def certificate_to_deploy(account: Account, stack_name: str, stack: dict[str, Any] | None) -> str:
    """A farm keeps the one that it has, or a colleague's `up` would lock every machine out."""
    anchor = stack_outputs(stack or {}).get("MachineAnchorArn")
    return trusted_certificate(account, anchor) if anchor else Authority(stack_name).ensure()


def id_in(arn: str) -> str:
    return arn.rpartition("/")[2]


def write_private(path: Path, text: str) -> None:
    """It is never readable by others, not even for a moment."""
    path.unlink(missing_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(text)


def _draft(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, *, days: int, is_authority: bool
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - CLOCK_SLACK)
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _identifier_of(key: ec.EllipticCurvePrivateKey) -> x509.AuthorityKeyIdentifier:
    return x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key())


def _key_text(key: ec.EllipticCurvePrivateKey) -> str:
    form = serialization.PrivateFormat.PKCS8
    return key.private_bytes(PEM, form, serialization.NoEncryption()).decode()
