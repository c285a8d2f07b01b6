"""Puts TLS in front of the emulator. Over plain HTTP, boto3 hashes every body to sign it."""

import asyncio
import datetime
import ipaddress
import multiprocessing
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

HOST, BUFFER_BYTES = "127.0.0.1", 2**20


@contextmanager
def tls_door(url: str, folder: Path) -> Iterator[dict[str, str]]:
    """Gives the variables with which a client goes through it."""
    (pem := folder / "door.pem").write_bytes(_key_and_certificate())
    with socket.create_server((HOST, 0)) as listener:
        arguments = listener, pem, int(url.rpartition(":")[2])
        (server := multiprocessing.Process(target=_serve, args=arguments, daemon=True)).start()
        address = f"https://{HOST}:{listener.getsockname()[1]}"
        try:
            yield {"AWS_ENDPOINT_URL_S3": address, "AWS_CA_BUNDLE": str(pem)}
        finally:
            server.kill()


def _serve(listener: socket.socket, pem: Path, port: int) -> None:
    async def pump(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while content := await source.read(BUFFER_BYTES):
                target.write(content)
                await target.drain()
        target.close()

    async def relay(asked: asyncio.StreamReader, answer: asyncio.StreamWriter) -> None:
        said, ask = await asyncio.open_connection(HOST, port, limit=BUFFER_BYTES)
        await asyncio.gather(pump(asked, ask), pump(said, answer))

    async def serve() -> None:
        (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pem)
        server = await asyncio.start_server(relay, sock=listener, ssl=context, limit=BUFFER_BYTES)
        await server.serve_forever()

    asyncio.run(serve())


def _key_and_certificate() -> bytes:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=door"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(HOST))])
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(pem, form, serialization.NoEncryption()) + certificate.public_bytes(
        pem
    )
