from pathlib import Path

pytest_plugins = ["pytester"]


def test_only_listed_skip_reasons_are_accepted(pytester):
    pytester.syspathinsert(Path(__file__).parent)
    pytester.makepyfile(
        test_module_skip="import pytest; pytest.importorskip('a_missing_module')",
        test_function_skips="""
            import pytest
            def test_listed(): pytest.skip("the data sets are not in ../shared/data")
            def test_unlisted(): pytest.skip("chromium is not installed")
        """,
    )
    result = pytester.runpytest("-p", "support.skip_policy", "--continue-on-collection-errors")
    result.assert_outcomes(skipped=1, failed=1, errors=1)
