import pytest
from browser import BROWSERS, Page


@pytest.fixture(scope="session", params=BROWSERS)
def page(request):
    """A tab in each browser in turn. A test starts with `page.open(path)`."""
    tab = Page(request.param)
    yield tab
    tab.driver.quit()
