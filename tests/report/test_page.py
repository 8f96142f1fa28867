import json
import re

from support import dataset, unmasked

import evelab


def test_the_page_is_self_contained_and_keeps_a_users_text_as_text(rng, tmp_path):
    data, name = dataset(rng, unmasked, 1000, 300), "_<script>alert(1)</script> $\\frac$ 世界"
    result = evelab.evaluate(evelab.Dataset(data.profiling, data.attack, name), 0, {name: "share"}, runs=10)
    page = result.save(tmp_path).read_text()
    assert "<script" not in page + result._repr_html_()
    assert "&lt;script&gt;" in page
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    assert page.index("from about") < page.index("<img")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["rank.png", "report.html", "result.json", "shares.png"]
    assert json.loads((tmp_path / "result.json").read_text()) == result.to_dict()
