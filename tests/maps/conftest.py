import pytest

from tests.maps.browsing import DESKTOP


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """A map notes where its images lie in the user's cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def shared_tab(browser):
    """Opening a tab takes longer than most tests do, and so does watching the map's animations."""
    page, events = browser.new_page(reduced_motion="reduce"), []
    page.on("request", lambda request: request.is_navigation_request() or events.append(request.url))
    page.on("dialog", lambda dialog: (dialog.type == "beforeunload" or events.append(dialog), dialog.accept()))
    for kind in ("console", "pageerror"):
        page.on(kind, lambda event: events.append(str(event)))
    return page, events


@pytest.fixture
def tab(shared_tab):
    """Give a tab with empty storage, and a list of all that its pages ask for or complain of."""
    page, events = shared_tab
    page.set_viewport_size(DESKTOP)
    events.clear()
    yield page, events
    page.unroute_all()
    page.evaluate("() => { if (location.protocol === 'file:') localStorage.clear(); }")
    page.goto("about:blank")
