"""Only a 404 says that a model has no image processor. The Hub is a server on loopback."""

import http.server
import json
import threading

import pytest
from huggingface_hub import constants

from promptcal_jax import load_encoder
from promptcal_jax.encoders.image_formats import IMAGENET
from tests.encoders.tiny import CONFIGS

CONFIG = json.dumps(CONFIGS["resnet"]).encode()


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves a config, and gives the server's `refusal` for every other file."""

    def do_HEAD(self):
        status, headers = (200, {}) if self.path.endswith("/config.json") else self.server.refusal
        self.send_response(status)
        usual = {"X-Repo-Commit": "a" * 40, "ETag": '"1"', "Content-Length": str(len(CONFIG))}
        for header in (usual | headers).items():
            self.send_header(*header)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONFIG)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr("time.sleep", lambda _: None)  # between the hub's own retries
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def image_format():
    return load_encoder("lab/tiny").image_format


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_server_is_an_error(status, hub):
    hub.refusal = status, {}
    with pytest.raises(ValueError, match=rf"preprocessor_config.json could not be .*{status}"):
        image_format()


def test_offline_mode_is_an_error_until_the_hub_has_said_404(hub, monkeypatch):
    hub.refusal = 404, {"X-Error-Code": "EntryNotFound"}
    load_encoder("lab/tiny")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ValueError, match="could not be downloaded"):
        image_format()
    for is_offline in (False, True):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
        with pytest.warns(UserWarning, match="no preprocessor_config.json"):
            assert image_format() == IMAGENET


def test_a_mirrors_plain_404_counts(hub):
    hub.refusal = 404, {}
    with pytest.warns(UserWarning, match="no preprocessor_config.json"):
        assert image_format() == IMAGENET
