import pytest


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """A map notes where its images lie in the user's cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def tab(browser):
    """A tab with empty storage, and all that its pages asked for or complained of."""
    page, events = browser.new_page(), []
    page.on("request", lambda request: request.is_navigation_request() or events.append(request.url))
    page.on("dialog", lambda dialog: (dialog.type == "beforeunload" or events.append(dialog), dialog.accept()))
    for kind in ("console", "pageerror"):
        page.on(kind, lambda event: events.append(str(event)))
    yield page, events
    page.close()
