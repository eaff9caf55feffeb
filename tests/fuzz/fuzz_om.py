"""python -m tests.fuzz.fuzz_om -max_total_time=60"""

from tests.formats.om_files import geared_model, interned_model, om_file, plain_model
from tests.fuzz.model_files import fuzz, operators, read_every_view


def check(path):
    read_every_view(path)
    for operator in operators.list_operators(path):
        operators.attr_text(operator.original_names)


if __name__ == "__main__":
    named = plain_model({"attr_model_out_nodes_name": ["a"], "atc_cmdline": "--input_format=ND"})
    seeds = [om_file(named, wide=False), om_file(geared_model(), named), om_file(interned_model())]
    fuzz(".om", seeds, check)
