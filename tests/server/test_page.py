"""The pages, in Chromium."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver import Keys

import beamcli
from tests.server.running import serving, until

pytestmark = pytest.mark.slow
MARKUP = '<img src=x onerror="document.title=1"> </script> /*record*/ Hello.'


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = "headless disable-gpu disable-quic disable-background-networking disable-sync"
    flags += " disable-component-update disable-dev-shm-usage" + " no-sandbox" * (os.geteuid() == 0)
    for flag in flags.split():
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@pytest.fixture(scope="module")
def decoder():
    with beamcli.load(device="cpu") as decoder:
        yield decoder


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(found => found.textContent)"
    return browser.execute_script(script, selector)


def find(browser, selector):
    return browser.find_element("css selector", selector)


def test_two_searches_side_by_side(browser, decoder):
    def outputs(**options):
        options = beamcli.DecodeOptions(beam=6, n_best=6, plain=True, **options)  # for the why-not
        (result,) = decoder.decode([MARKUP], options)
        return [found.text for found in result.hypotheses]

    with serving(decoder) as client:
        browser.get(client.url)
        until(lambda: len(texts(browser, ".tree")) == 2)
        find(browser, "#source").clear()
        find(browser, "#source").send_keys(MARKUP, Keys.TAB, "Hallo.", Keys.ENTER)
        expected = outputs() + outputs(strategy="diverse", diversity_strength=2)
        until(lambda: texts(browser, ".output") == expected)
        assert len(texts(browser, ".verdict")) == 2
        assert "--strategy diverse" in texts(browser, "pre")[1]

        before = texts(browser, ".detail")[0]
        find(browser, ".tree").send_keys(Keys.ARROW_LEFT)
        assert texts(browser, ".detail")[0] != before
        assert (texts(browser, "img"), browser.get_log("browser")) == ([], [])

        browser.set_window_size(375, 700)
        widths = "return [document.documentElement.scrollWidth, innerWidth]"
        content, window = browser.execute_script(widths)
        assert content <= window
        find(browser, "section:last-child [name=groups]").send_keys("4", Keys.TAB)
        until(lambda: "does not divide" in "".join(texts(browser, ".error")))


def test_the_page_asks_for_a_key(browser, decoder):
    with serving(decoder, api_key="secret") as client:
        browser.get(client.url)
        until(find(browser, "#key").is_displayed)
        find(browser, "#key").send_keys("secret", Keys.ENTER)
        until(lambda: len(texts(browser, ".tree")) == 2)


def test_the_saved_page_stands_alone(browser, decoder, tmp_path):
    explanation = beamcli.explain(decoder, MARKUP, beamcli.DecodeOptions(prune=2), MARKUP)
    (tmp_path / "a.html").write_text(explanation.render("html"), "utf-8")
    browser.get_log("browser")
    browser.get((tmp_path / "a.html").as_uri())
    assert (texts(browser, "h2"), texts(browser, ".output")) == (
        [MARKUP],
        [explanation.result.text],
    )
    assert (texts(browser, "img"), browser.get_log("browser")) == ([], [])
