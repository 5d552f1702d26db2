"""An image registry on loopback, with one image whose layer arrives only as fast as the test allows."""

import hashlib
import io
import json
import platform
import random
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CHUNK = 2**18


def digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


class Registry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.hurry = threading.Event()
        with tarfile.open(fileobj=(layer := io.BytesIO()), mode="w") as tar:
            member = tarfile.TarInfo("weights")
            member.size = 64 * 2**20
            tar.addfile(member, io.BytesIO(random.Random(0).randbytes(member.size)))
        layer = layer.getvalue()
        processor = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
        rootfs = {"type": "layers", "diff_ids": [digest(layer)]}
        config = json.dumps({"architecture": processor, "os": "linux", "rootfs": rootfs}).encode()
        described = [
            {
                "mediaType": f"application/vnd.oci.image.{kind}",
                "digest": digest(content),
                "size": len(content),
            }
            for kind, content in (("config.v1+json", config), ("layer.v1.tar", layer))
        ]
        manifest = json.dumps({"schemaVersion": 2, "config": described[0], "layers": described[1:]}).encode()
        self.paths = {"/v2/": b"{}", "/v2/large/manifests/latest": manifest}
        self.paths |= {f"/v2/large/blobs/{digest(content)}": content for content in (config, layer)}
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        content = self.server.paths.get(self.path)
        self.send_response(200 if content else 401 if "private" in self.path else 404)
        self.send_header("Content-Type", "application/vnd.oci.image.manifest.v1+json")
        self.send_header("Content-Length", len(content or b""))
        self.end_headers()
        for offset in range(0, len(content or b""), CHUNK):
            self.wfile.write(content[offset : offset + CHUNK])
            self.server.hurry.wait(0.1)

    def log_message(self, *_):
        pass
