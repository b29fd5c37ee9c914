"""The pages, in Chromium."""

import os
import random
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys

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


def answered(browser):
    until(lambda: not texts(browser, "[aria-busy=true]"))


def fill(browser, selector, value, event=None):
    script = """const [selector, value, event] = arguments;
        const field = document.querySelector(selector);
        field.value = value;
        if (event) field.form.dispatchEvent(new Event(event, {cancelable: true}));"""
    browser.execute_script(script, selector, value, event)
    answered(browser)


def show(browser, explanation, tmp_path):
    (tmp_path / "a.html").write_text(explanation.render("html"), "utf-8")
    browser.get((tmp_path / "a.html").as_uri())


def test_two_searches_side_by_side(browser, decoder):
    def outputs(**options):
        options = beamcli.DecodeOptions(beam=6, n_best=6, **options)
        (result,) = decoder.decode([MARKUP], options)
        return [found.text for found in result.hypotheses]

    with serving(decoder) as client:
        browser.get(client.url)
        answered(browser)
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
        message = texts(browser, ".answer .error")[0]
        assert ("Groups" in message, " -" in f" {message}") == (True, False)


def test_the_page_asks_for_a_key(browser, decoder):
    with serving(decoder, api_key="secret") as client:
        browser.get(client.url)
        until(find(browser, "#key").is_displayed)
        for key in "other", " secret", "ключ":
            fill(browser, "#key", key, "submit")
            assert "wrong" in texts(browser, "#problem")[0]
        find(browser, "#key").clear()
        find(browser, "#key").send_keys("secret", Keys.ENTER)
        until(lambda: len(texts(browser, ".tree")) == 2)


def test_the_saved_page_stands_alone(browser, decoder, tmp_path):
    explanation = beamcli.explain(decoder, MARKUP, beamcli.DecodeOptions(prune=2), MARKUP)
    browser.get_log("browser")
    show(browser, explanation, tmp_path)
    assert (texts(browser, "h2"), texts(browser, ".output")) == (
        [MARKUP],
        [explanation.result.text],
    )
    assert (texts(browser, "img"), browser.get_log("browser")) == ([], [])


READ_TREE = """const tree = drawTree(arguments[0]);
    return [...tree.querySelectorAll("g")].map((box) => {
        box.dispatchEvent(new Event("click"));
        const caption = tree.querySelector(".detail").textContent;
        return [+box.dataset.node, box.classList.contains("gone"), caption];
    });"""


def fate_in(search, place, goes_on):
    node = search["nodes"][place]
    if node["fate"] == "ended":
        rank = [entry["node"] for entry in search["finished"]].index(place) + 1
        return f"rank {rank}"
    if node["fate"] == "pruned":
        return "pruned"
    if goes_on:
        return "stayed in the beam"
    (last,) = (stop["step"] for stop in search["stops"] if stop["group"] == node["group"])
    return "when the search stopped" if node["step"] == last else "in the next step"


def test_every_drawn_node_agrees_with_the_record(browser, decoder, tmp_path):
    sources = ["The package arrived late.", "I am tired.", "Where is it?", "She reads a book."]
    kinds = [{}, {"prune": None}, {"prune": 3}, {"strategy": "diverse", "groups": 2}]
    kinds += [{"strategy": "diverse"}, {"strategy": "sample", "seed": 1}]
    show(browser, beamcli.explain(decoder, "Hello!"), tmp_path)
    for seed in range(50):
        pick, beam = random.Random(seed).choice, 2 + (seed + 4) % 19
        kind = pick(kinds) if seed else {}
        beam -= beam % kind.get("groups", 1)
        options = beamcli.DecodeOptions(beam=beam, n_best=beam, repair=False, **kind)
        source = pick(sources) if seed else sources[0]
        (search,) = beamcli.explain(decoder, source, options).record()["searches"]
        nodes, drawn = search["nodes"], browser.execute_script(READ_TREE, search)
        in_beam = {at for at, node in enumerate(nodes) if node["fate"] in ("kept", "ended")}
        parents = {nodes[at]["parent"] for at in in_beam}
        assert {at for at, _, _ in drawn if nodes[at]["fate"] != "pruned"} == in_beam
        for place, is_dashed, caption in drawn:
            text, at = "", place
            while at is not None:
                text, at = nodes[at]["text"] + text, nodes[at]["parent"]
            assert caption.startswith(f"“{text.strip()}” at step {nodes[place]['step']}")
            assert caption.endswith(f"{fate_in(search, place, place in parents)}.")
            assert is_dashed == (place not in parents and nodes[place]["fate"] != "ended")


def test_no_old_answer_looks_current(browser, decoder):
    with serving(decoder) as client:
        browser.get(client.url)
        busy = """for (const _ of [1, 2]) document.querySelector("button").click();
            return document.querySelectorAll("progress").length"""
        assert browser.execute_script(busy) == 2
        answered(browser)
        methods = texts(browser, "section:first-child [name=method] option")
        assert len(methods) == len(set(methods)) > 1

        fill(browser, "#source", "Hello.")
        fill(browser, "section:last-child [name=diversity_strength]", 0, "change")
        assert ["'%s\\n' Hello. |" in command for command in texts(browser, "pre")] == [True] * 2
        assert len(texts(browser, "section:last-child .repeat")) == 5
        find(browser, "section:last-child [name=distinct]").click()
        answered(browser)
        assert not texts(browser, "section:last-child .repeat")

        fill(browser, "[name=beam]", 0, "change")
        assert texts(browser, ".answer")[0].startswith("Beam: ")
        assert not texts(browser, "section:first-child .output")
        fill(browser, "[name=beam]", 2, "change")
        for field in "#reference", "#source":
            fill(browser, field, "  ", "submit")
            assert ("Type" in texts(browser, "#problem")[0], texts(browser, ".output")) == (
                True,
                [],
            )

        fill(browser, "#source", "I am tired.\nI am tired.")
        fill(browser, "#reference", "Ich bin müde.\nIch bin müde.", "submit")
        assert texts(browser, ".verdict strong") == ["Found: Ich bin müde.\nIch bin müde."] * 2
        assert texts(browser, "#problem") == [""]


def test_another_model_takes_over_and_reads_files(browser, decoder, tmp_path):
    from PIL import Image

    from tests.models.bridged import save_bridged

    def choose(path):
        find(browser, "#upload").send_keys(str(path))
        answered(browser)

    def problem():
        find(browser, "button").click()
        answered(browser)
        return "".join(texts(browser, ".error"))

    with serving(decoder) as client:
        browser.get(client.url)
        answered(browser)
    assert "does not answer" in problem()
    assert not texts(browser, ".output")

    save_bridged(tmp_path / "captioner", "captioner")
    Image.new("RGB", (40, 30), "red").save(picture := tmp_path / "red.png")
    (tmp_path / "notes.png").write_text("no picture")
    options = beamcli.DecodeOptions(beam=2, max_length=4)
    with (
        beamcli.load(tmp_path / "captioner") as other,
        serving(other, options, port=client.port, max_beam=2),
    ):
        assert problem().startswith("Choose a PNG")
        assert "captioner" in texts(browser, "#model")[0]
        choose(tmp_path / "notes.png")
        assert "cannot read notes.png. Choose a PNG" in problem()
        choose(picture)
        assert "length cap" in texts(browser, ".warning")[0]

        scheduler, searches = other.pipeline.scheduler, []
        submit = scheduler.submit
        scheduler.submit = lambda *given: searches.append(given) or submit(*given)
        fill(browser, "#reference", texts(browser, ".output")[1], "submit")
        assert (len(texts(browser, ".verdict")), len(searches)) == (2, 2)

        Image.new("RGB", (50, 30), "blue").save(picture)
        os.utime(picture, (0, 0))
        assert "red.png has changed" in problem()
        choose(picture)
        assert len(texts(browser, ".tree")) == 2


IS_IN_VIEW = """const view = document.querySelector(".tree").getBoundingClientRect();
    return [...document.querySelectorAll(arguments[0])].some((part) => {
        const box = part.getBoundingClientRect();
        return box.top >= Math.max(view.top, 0) && box.bottom <= Math.min(view.bottom, innerHeight)
            && box.left >= view.left && box.right <= view.right;
    });"""


def test_a_large_tree_keeps_its_labels_in_view_and_obeys_the_keys(browser, decoder, tmp_path):
    source = "She knitted a scarf for her husband."
    options = beamcli.DecodeOptions(strategy="diverse", beam=20, groups=4)
    wanted = "Sie strickte einen Schal für ihren Hund."
    browser.set_window_size(600, 600)
    show(browser, beamcli.explain(decoder, source, options, wanted, widest_beam=None), tmp_path)
    browser.execute_script("document.querySelector('.tree').scrollIntoView({block: 'end'})")
    until(lambda: browser.execute_script(IS_IN_VIEW, ".exit"))
    assert "why-not" in texts(browser, ".detail")[0]

    find(browser, ".tree").send_keys(Keys.ARROW_UP)
    resting = ActionChains(browser)
    script = "return document.querySelector('.exit').getBoundingClientRect().toJSON()"
    box = browser.execute_script(script)
    resting.w3c_actions.pointer_action.move_to_location(int(box["x"]) + 9, int(box["y"]) + 9)
    resting.perform()
    assert "why-not" in texts(browser, ".detail")[0]
    seen = texts(browser, ".detail")
    for _ in range(12):
        ActionChains(browser).send_keys(Keys.ARROW_DOWN).pause(0.05).perform()
        seen += texts(browser, ".detail")
    assert len(set(seen)) == len(seen)
    assert browser.execute_script("return document.querySelector('.tree').scrollTop") > 0
    for label in ".steps text", ".groups span":
        assert browser.execute_script(IS_IN_VIEW, label)
    below = "return document.querySelector('.detail').getBoundingClientRect().bottom - innerHeight"
    assert browser.execute_script(below) <= 1


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_enough_contrast(browser, decoder, tmp_path, scheme):
    def luminance(name):
        script = "return getComputedStyle(document.body).getPropertyValue(arguments[0])"
        digits = browser.execute_script(script, f"--{name}").strip("# ")
        digits = digits if len(digits) == 6 else "".join(2 * digit for digit in digits)
        shares = (byte / 255 for byte in bytes.fromhex(digits))
        r, g, b = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in shares)
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05

    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
    show(browser, beamcli.explain(decoder, "Hello!"), tmp_path)
    grounds = ["page", "card", "sure", "unsure", "doubtful"]
    pairs = [(ink, ground) for ink in ("text", "soft") for ground in grounds]
    for pair in [*pairs, ("error", "page"), ("error", "card"), ("on-accent", "accent")]:
        darker, lighter = sorted(map(luminance, pair))
        assert lighter / darker >= 4.5, pair
