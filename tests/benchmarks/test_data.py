"""The conversions, on made-up samples in the makers' formats."""

import gzip
import io
import json
import zipfile

from pathmlm.data.schema.columns import Columns
from pathmlm.data.schema.rows import read_references

XML = """<benchmark><entries><entry><originaltripleset><otriple>x | y | z</otriple></originaltripleset>
<modifiedtripleset><mtriple>Old_Mill | openingDate | &quot;1901&quot;</mtriple>
<mtriple>Old_Mill | city | Ås</mtriple></modifiedtripleset>
<lex><text>Old Mill in Ås  opened in 1901.</text></lex><lex><text/></lex><lex><text>A mill.</text></lex>
</entry></entries></benchmark>"""


def test_the_sets_for_generation_are_written_as_pathmlm_reads_them(module, monkeypatch, tmp_path):
    data, archive = module("build_data"), io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        for split in ("train", "dev", "test"):
            files.writestr(f"webnlg-1/data/v1.5/en/{split}/2triples/Mill.xml", XML)
    served = {".zip": archive.getvalue(), ".de.gz": gzip.compress(b"Regen\n"), ".en.gz": gzip.compress(b"rain\n")}
    served[".csv"] = b'mr,ref\r\n"name[A], area[B]",A is in B.\r\n"name[A], area[B]","In B, A."\r\n'
    served[".json"] = b'{"id": {"original": "When? ", "disfluent": "Who no when?"}}'
    served[".jsonl"] = b'{"source": ["We try. ", "It  works."], "target": ["It works.", "A try."]}\n'
    monkeypatch.setattr(data, "download", lambda url: next(v for ending, v in served.items() if url.endswith(ending)))
    for part, source, targets in (
        (data.e2e_nlg, "name[A], area[B]", ("A is in B.", "In B, A.")),
        (
            data.webnlg,
            "Old Mill | opening date | 1901 ; Old Mill | city | Ås",
            ("Old Mill in Ås opened in 1901.", "A mill."),
        ),
        (data.disfl_qa, "Who no when?", ("When?",)),
        (data.scitldr, "We try. It works.", ("It works.", "A try.")),
        (data.multi30k, "Regen", ("rain",)),
    ):
        data.build(part(), tmp_path)
        for name in ("train.jsonl*", "validation.jsonl"):
            (row,) = read_references(str(tmp_path / part.__name__ / name), Columns())
            assert (row.source, row.targets) == (source, targets)


def test_questions_of_every_form(module):
    convert = module("common.conversions")
    asked = {"id": "1", "question": "When?", "answers": [{"text": "1901", "answer_start": 28}]}
    paragraph = {"context": "It is a mill. It dates from 1901. It is old.", "qas": [asked]}
    (row,) = convert.squad(json.dumps({"data": [{"title": "Mill", "paragraphs": [paragraph]}]}))
    assert convert.question_generation(row) == {
        "source": "answer: 1901 context: It dates from 1901.",
        "target": "When?",
    }
    expected = {"question": "Q", "choices": ["no", "yes"], "answer": 1}
    assert (
        convert.lettered({"question": "Q", "choices": {"label": ["A", "B"], "text": ["no", "yes"]}, "answerKey": "B"})
        == expected
    )
    assert [convert.yes_or_no("Q", answer) == expected for answer in (True, "true", "yes", "false")] == [True] * 3 + [
        False
    ]
    dialogue = [["M: a", "W: b"], [{"question": "Q", "choice": ["no", "yes"], "answer": "yes"}], "1-1"]
    assert convert.dream(json.dumps([dialogue])) == [expected | {"context": "M: a\nW: b"}]


def test_questions_with_two_options(module):
    convert = module("common.conversions")
    rows = convert.comve("Correct Statement,Incorrect Statement\n" + "Rain is wet.,Rain is dry.\n" * 20 + "Same,Same\n")
    assert [row["choices"][row["answer"]] for row in rows] == ["Rain is wet."] * 20
    assert {row["answer"] for row in rows} == {0, 1}
    asked = {"premise": "It rained.", "ask-for": "effect", "hypothesis1": "Dust.", "hypothesis2": "Mud.", "label": 1}
    assert convert.e_care(asked) == {
        "question": "It rained. What is the effect?",
        "choices": ["Dust.", "Mud."],
        "answer": 1,
    }
    file = "The kite hit the mill as it fell.\nit\nThe kite, the mill\nThe kite\n\nIf it can, it will.\nit\na,b\na\n\n"
    assert convert.dpr(file) == [
        {"question": "The kite hit the mill as _ fell.", "choices": ["The kite", "the mill"], "answer": 0}
    ]
