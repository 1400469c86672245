"""The README's walk-through works as it is written."""

import re
import subprocess
import sys

from server import MOONHARECTL, ROOT


def block(language):
    [text] = re.findall(f"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    return text


def test_a_newcomer_routes_a_message_with_their_own_script(serve):
    shipped = (ROOT / "conf/moonhare.yaml").read_text()
    server = serve(shipped)
    server.write("parity.lua", block("lua"))
    server.write("moonhare.yaml", shipped.replace("scripts:\n", block("yaml")))
    subprocess.run([MOONHARECTL, "--data-dir", server.data_dir, "reload"], check=True)
    program = block("python").replace("localhost:5672", f"127.0.0.1:{server.amqp_port}")
    assert subprocess.check_output([sys.executable, "-c", program], timeout=20) == b"b'8'\n"
