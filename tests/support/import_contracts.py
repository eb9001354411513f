"""A contract for import-linter, which sees all of `google` as one module."""

import re

from importlinter.contracts.protected import ProtectedContract

#: These hold types and make no calls.
_NOT_A_CLIENT = re.compile(r"from google\.auth\.(credentials|exceptions) import ")


class GoogleClientsContract(ProtectedContract):
    """Like `protected`, but any module may import google.auth's credentials and errors."""

    def check(self, graph, verbose):
        for importer in graph.find_modules_that_directly_import("google"):
            imports = graph.get_import_details(importer=importer, imported="google")
            if all(_NOT_A_CLIENT.match(each["line_contents"]) for each in imports):
                graph.remove_import(importer=importer, imported="google")
        return super().check(graph, verbose)
