import json
from pathlib import Path

import pytest
from support.parallel_programs import fill, grid, parallel_program, region
from typer.testing import CliRunner

import tilewright
from tilewright.commands.app import make_app


def test_a_many_core_program_is_placed_by_the_call_and_the_command(here):
    regions = [region("cold", 300, grid(0, 0)), region("hot", 4, grid(0, 0))]
    program = parallel_program(regions, fill(regions[1]))
    Path("program.json").write_text(json.dumps(program))
    assert tilewright.allocate(program, output="call.json").addresses == [5, 1]
    result = CliRunner().invoke(make_app(), ["allocate", "program.json", "--output", "command.json"])
    assert "No order of the regions costs less" in result.output
    assert Path("command.json").read_bytes() == Path("call.json").read_bytes()
    with pytest.raises(tilewright.TilewrightError, match="in_place: is for models"):
        tilewright.allocate(program, in_place=True)
