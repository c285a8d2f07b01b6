"""IAM Roles Anywhere: its trust anchors, profiles and revocation lists, and CreateSession."""

import base64
import hashlib
import json
import re
import ssl
import uuid
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from tests.rehearsal.processes import ACCOUNT, REGION
from tests.rehearsal.shapes import ServiceError, invalid

SERVICE = "rolesanywhere.amazonaws.com"
TYPES = {"AWS::RolesAnywhere::TrustAnchor": [], "AWS::RolesAnywhere::Profile": []}
_AUTHORIZATION = re.compile(
    r"(AWS4-X509-ECDSA-SHA256) Credential=(\d+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
)
_TAGS = {NameOID.COMMON_NAME: "CN", NameOID.ORGANIZATIONAL_UNIT_NAME: "OU"}


class Refused(Exception):
    pass


class RolesAnywhere:
    def __init__(self, aws):
        self.aws, self.records = aws, {}  # by ARN
        self.clock_ahead = timedelta()

    def change(self, type_name, action, arn, properties):
        """For CloudFormation. Returns the physical ID and the attributes."""
        kind = type_name.rpartition("::")[2]
        if action == "delete":
            self.records.pop(arn, None)
            return None, {}
        if kind == "TrustAnchor":
            _require_authority(properties["Source"]["SourceData"]["X509CertificateData"])
        arn = arn or _new_arn({"TrustAnchor": "trust-anchor", "Profile": "profile"}[kind])
        self.records[arn] = properties | {
            "Enabled": str(properties.get("Enabled")).lower() == "true"
        }
        return arn, {f"{kind}Arn": arn, f"{kind}Id": arn.rpartition("/")[2]}

    def get_trust_anchor(self, request):
        anchor = self._with_id(request["trustAnchorId"])
        data = {"x509CertificateData": anchor["Source"]["SourceData"]["X509CertificateData"]}
        return {"trustAnchor": {"enabled": anchor["Enabled"], "source": {"sourceData": data}}}

    def disable_trust_anchor(self, request):
        self._with_id(request["trustAnchorId"])["Enabled"] = False
        return self.get_trust_anchor(request)

    def import_crl(self, request):
        _revocation_list(request)
        arn = _new_arn("crl")
        self.records[arn] = crl = {"enabled": False} | request | {"crlId": arn.rpartition("/")[2]}
        return {"crl": crl}

    def update_crl(self, request):
        _revocation_list(request)
        self._with_id(request["crlId"]).update(request)
        return {"crl": self._with_id(request["crlId"])}

    def delete_crl(self, request):
        crl = self._with_id(request["crlId"])
        self.records = {arn: each for arn, each in self.records.items() if each is not crl}
        return {"crl": crl}

    def list_crls(self, request):
        return {"crls": [each for each in self.records.values() if "crlId" in each]}

    def create_session(self, http):
        try:
            request, certificate = json.loads(http.body), _signer_of(http)
            self._check_certificate(certificate, request["trustAnchorArn"])
            profile = self.records.get(request["profileArn"], {})
            if not profile.get("Enabled") or request["roleArn"] not in profile["RoleArns"]:
                raise Refused("Invalid or empty profile provided.")
            if request["durationSeconds"] > float(profile.get("DurationSeconds", 3600)):
                raise Refused("The duration is above the profile's.")
            keys = self.aws.assume(
                request["roleArn"],
                source_arn=request["trustAnchorArn"],
                seconds=request["durationSeconds"],
                service=SERVICE,
                also=["sts:TagSession", "sts:SetSourceIdentity"],
                tags={f"x509Subject/{_TAGS[part.oid]}": part.value for part in certificate.subject},
            )
        except (Refused, ServiceError) as error:
            return 403, {}, json.dumps({"message": str(error)}).encode()
        keys["expiration"] = f"{datetime.fromtimestamp(keys['expiration'], UTC):%Y-%m-%dT%H:%M:%SZ}"
        return 201, {}, json.dumps({"credentialSet": [{"credentials": keys}]}).encode()

    def _check_certificate(self, certificate, anchor_arn):
        if not (anchor := self.records.get(anchor_arn, {})).get("Enabled"):
            raise Refused("Specified Trust Anchor wasn't found or is disabled.")
        authority = _require_authority(anchor["Source"]["SourceData"]["X509CertificateData"])
        try:
            certificate.verify_directly_issued_by(authority)
        except (ValueError, InvalidSignature):
            raise Refused("Untrusted signing certificate") from None
        now = datetime.now(UTC) + self.clock_ahead
        if not certificate.not_valid_before_utc <= now <= certificate.not_valid_after_utc:
            raise Refused("The certificate has expired.")
        constraints, usage = _extensions_of(certificate)
        if constraints.ca or not usage.digital_signature or not certificate.subject:
            raise Refused("Untrusted certificate. Insufficient certificate")
        for crl in self.list_crls({})["crls"]:
            revoked = _revocation_list(crl)
            applies = crl["enabled"] and crl["trustAnchorArn"] == anchor_arn
            is_listed = certificate.serial_number in {entry.serial_number for entry in revoked}
            if applies and is_listed and revoked.is_signature_valid(authority.public_key()):
                raise Refused("Certificate revoked.")

    def _with_id(self, id):
        found = [each for arn, each in self.records.items() if arn.endswith(f"/{id}")]
        if not found:
            raise ServiceError("ResourceNotFoundException", f"{id} wasn't found.", status=404)
        return found[0]


def serve_over_tls(folder):
    """A context for a server on loopback, and the file that a client must trust."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "rehearsal")])
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1)
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(loopback, critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (public := folder / "loopback.pem").write_bytes(certificate.public_bytes(pem))
    (private := folder / "loopback.key").write_bytes(
        key.private_bytes(pem, form, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(public, private)
    return context, public


def _signer_of(http):
    """The certificate whose key signed the request."""
    certificate = x509.load_der_x509_certificate(base64.b64decode(http.headers["X-Amz-X509"]))
    if not (found := _AUTHORIZATION.fullmatch(http.headers["Authorization"])):
        raise Refused("The rehearsal takes only ECDSA signatures.")
    algorithm, serial, scope, signed, signature = found.groups()
    headers = "".join(f"{name}:{http.headers[name]}\n" for name in signed.split(";"))
    parts = [http.method, http.target, "", headers, signed, hashlib.sha256(http.body).hexdigest()]
    digest = hashlib.sha256("\n".join(parts).encode()).hexdigest()
    text = "\n".join([algorithm, http.headers["X-Amz-Date"], scope, digest]).encode()
    try:
        certificate.public_key().verify(bytes.fromhex(signature), text, ec.ECDSA(hashes.SHA256()))
    except InvalidSignature:
        raise Refused("Invalid signature.") from None
    if int(serial) != certificate.serial_number or f"/{REGION}/rolesanywhere/" not in scope:
        raise Refused("Invalid signature.")
    return certificate


def _require_authority(text):
    try:
        certificate = x509.load_pem_x509_certificate(text.encode())
    except ValueError:
        raise invalid("Bad certificate data") from None
    constraints, usage = _extensions_of(certificate)
    if not (constraints.ca and usage.key_cert_sign):
        raise invalid("Incorrect basic constraints for CA certificate.")
    return certificate


def _extensions_of(certificate):
    kinds = (x509.BasicConstraints, x509.KeyUsage)
    return [certificate.extensions.get_extension_for_class(kind).value for kind in kinds]


def _revocation_list(record):
    try:
        return x509.load_pem_x509_crl(base64.b64decode(record["crlData"]))
    except ValueError:
        raise invalid("A CRL must be in PEM format.") from None


def _new_arn(kind):
    return f"arn:aws:rolesanywhere:{REGION}:{ACCOUNT}:{kind}/{uuid.uuid4()}"
