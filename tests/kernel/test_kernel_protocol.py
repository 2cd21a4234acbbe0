"""Jupyter's own conformance tests."""

import os
import tempfile
from unittest import mock

import jupyter_kernel_test


class TestProtocol(jupyter_kernel_test.KernelTests):
    kernel_name = "imlir"
    language_name = "imlir"
    file_extension = ".imlir"

    code_hello_world = 'vector.print str "hello, world\\n"'
    code_stderr = "import sys; print('oops', file=sys.stderr)"
    code_generate_error = "%a = arith.addf %nothing, %nothing"
    code_page_something = "print?"
    code_inspect_sample = "arith.addf"
    code_clear_output = "from IPython.display import clear_output; clear_output()"
    code_history_pattern = "6*7"
    supported_history_operations = ("tail", "search")
    completion_samples = ({"text": "%a = arith.cmp", "matches": {"arith.cmpf", "arith.cmpi"}},)
    complete_code_samples = ("%a = arith.constant 1 : i32", "1", ":help")
    incomplete_code_samples = ("func.func @f() {", "def f():")
    invalid_code_samples = ("import = 7q",)
    code_execute_result = ({"code": "6*7", "result": "42"},)
    code_display_data = ({"code": "%a = arith.constant 1 : i32", "mime": "text/html"},)

    @classmethod
    def setUpClass(cls):
        with mock.patch.dict(os.environ, IPYTHONDIR=cls.enterClassContext(tempfile.TemporaryDirectory())):
            super().setUpClass()
