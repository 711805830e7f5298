"""Serves XProf without its gRPC worker. It then converts profiles itself, as it does inside TensorBoard."""

from __future__ import annotations

import argparse

from xprof.profile_plugin_loader import ProfilePluginLoader
from xprof.server import make_wsgi_app
from xprof.standalone.base_plugin import TBContext
from xprof.standalone.plugin_event_multiplexer import DataProvider

from mldiag.viewers.servers.wsgi import private_server


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--logdir", required=True)
    parser.add_argument("--port", required=True, type=int)
    flags = parser.parse_args()
    context = TBContext(flags.logdir, DataProvider(flags.logdir), TBContext.Flags(False))
    context.hide_capture_profile_button = True
    context.enable_tab_name_label, context.src_prefix = False, None
    private_server(make_wsgi_app(ProfilePluginLoader().load(context)), flags.port).serve_forever()
