"""A throwaway certificate authority."""

import itertools
import ssl
from dataclasses import dataclass
from pathlib import Path

from testbed.process import Resource, run, scratch_directory


@dataclass(frozen=True)
class Identity:
    certificate: Path
    key: Path

    @property
    def config(self) -> dict[str, str]:
        """The gateway's "tls" setting."""
        return {"certificate": str(self.certificate), "key": str(self.key)}

    def server_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, self.key)
        return context


class Authority(Resource):
    def __init__(self) -> None:
        super().__init__()
        self._directory = self.enter_context(scratch_directory())
        self._numbers = itertools.count()
        self._root = self._create("Test authority", "-addext", "keyUsage=critical,keyCertSign")
        self.ca_file = str(self._root.certificate)

    def issue(self, names: str = "DNS:localhost,DNS:shop.test,IP:127.0.0.1,IP:::1") -> Identity:
        signer = ["-CA", self.ca_file, "-CAkey", str(self._root.key)]
        extensions = ["-addext", f"subjectAltName={names}", "-addext", "basicConstraints=critical,CA:FALSE"]
        return self._create("Test server", *signer, *extensions)

    def client_context(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.ca_file)

    def _create(self, name: str, *options: str) -> Identity:
        stem = self._directory / str(next(self._numbers))
        made = Identity(stem.with_suffix(".crt"), stem.with_suffix(".key"))
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", str(made.key)]
        run(["openssl", "req", "-x509", *key, "-days", "2", "-subj", f"/CN={name}", "-out", made.certificate, *options])
        return made
