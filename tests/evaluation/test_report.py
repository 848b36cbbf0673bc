from pathmlm.evaluation.report import task_table


def test_long_names_stand_whole_in_a_narrow_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    names = "bbh_cot_fewshot_tracking_shuffled_objects_five_objects", "mine[bold]"
    results = dict.fromkeys(names, {"exact_match,get-answer": 0.5, "exact_match_stderr,get-answer": 0.25})  # noqa: RUF024
    table = task_table({"results": results, "n-samples": {}, "pathmlm": {"truncated_contexts": 1, "requests": 9}})
    *lines, _, caption = table.splitlines()
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:]]
    assert cells == [[name, "", "exact_match,get-answer", "0.5000", "0.2500"] for name in names]
    assert caption == "1 of 9 contexts lost their left end."
