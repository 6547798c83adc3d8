"""The report in headless Chromium: page_test.py PATH_TO_CUCACHE."""

from __future__ import annotations

import importlib.util
import os
import pickle
import re
import shutil
import sys
import unittest

from harness import MIB, CommandCase, Snapshot, planted

SKIPPED = 77
MARKUP = "</script><img src=x onerror='window.ran=1'>\"&amp;<!--"


class PageTest(CommandCase):
    @classmethod
    def setUpClass(cls):
        from playwright.sync_api import sync_playwright

        playwright = sync_playwright().start()
        cls.addClassCleanup(playwright.stop)
        cls.browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--host-resolver-rules=MAP * ~NOTFOUND"],
        )
        cls.addClassCleanup(cls.browser.close)

    def open(self, torch, *flags, status=0):
        data = pickle.dumps(torch.data()) if isinstance(torch, Snapshot) else torch.snapshot()
        self.write("run.pickle", data)
        self.cucache("report", "run.pickle", "-o", "out.html", *flags, status=status)
        url = (self.folder / "out.html").as_uri()
        page = self.browser.new_page(offline=True)
        errors, requests = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        self.addCleanup(lambda: self.assertEqual((errors, requests), ([], [url])))
        self.addCleanup(page.close)
        page.goto(url)
        return page

    def view(self, page):
        """The first and last event that the timeline shows."""
        page.mouse.move(0, 0)
        words = page.inner_text(".timeline output").replace(".", "").split()
        return int(words[1]), int(words[3])

    def test_the_timeline_zooms(self):
        page = self.open(planted("leak"))
        first, last = self.view(page)
        whole = page.get_attribute(".area.live", "d")
        plot = page.locator(".timeline svg")
        plot.scroll_into_view_if_needed()
        box = plot.bounding_box()
        for share, act in [(0.295, page.mouse.down), (0.52, page.mouse.up)]:
            page.mouse.move(box["x"] + share * box["width"], box["y"] + 100)
            act()
        start, end = self.view(page)
        self.assertAlmostEqual(start, last / 4, delta=2)
        self.assertAlmostEqual(end, last / 2, delta=2)
        ticks = [int(text) for text in page.locator(".tick").all_text_contents()]
        self.assertTrue(start <= ticks[0] < ticks[-1] <= end, ticks)
        zoomed = page.get_attribute(".area.live", "d")
        self.assertAlmostEqual(zoomed.count("H"), whole.count("H") / 4, delta=5)
        plot.hover()
        self.assertRegex(page.inner_text(".timeline output"), r"Event 2\d\d: \d+ MiB in use")
        plot.dblclick()
        self.assertEqual(self.view(page), (first, last))

        for _ in range(6):
            page.click("[name=in]")
        self.assertEqual(self.view(page), (last - 4, last))
        self.assertIn("out of memory", plot.text_content())
        page.click("[name=all]")
        self.assertEqual(page.get_attribute(".area.live", "d"), whole)

    def test_devices_share_an_axis_of_time(self):
        snapshot = Snapshot()
        for step in range(40):
            # The second device begins late, and each step takes longer than the last.
            snapshot.time_us += step * 10_000
            for device in range(1 + (step >= 20)):
                snapshot.alloc(20 * MIB, "train.py:3", device=device)
        page = self.open(snapshot)
        plots = page.locator(".timeline svg").all()

        def ticks():
            first, second = (plot.locator(".tick").all_text_contents() for plot in plots)
            self.assertEqual(first, second)
            return first

        def start_of_the_second():
            steps = re.findall(r"H([\d.]+)V([\d.]+)", plots[1].locator(".area.live").get_attribute("d"))
            return (next(float(x) for x, y in steps if float(y) < 226) - 70) / 900

        self.assertEqual(ticks()[-1], "7 s")
        self.assertAlmostEqual(start_of_the_second(), 2.1 / 7.8, delta=0.01)
        page.click("[name=axis]")
        self.assertEqual(ticks()[-1], "60")
        self.assertAlmostEqual(start_of_the_second(), 22 / 60, delta=0.01)
        page.click("[name=in]")
        self.assertNotEqual(ticks()[0], "0")

    def test_it_says_what_to_type(self):
        snapshot = Snapshot()
        snapshot.alloc(100 * MIB, "train.py:3", spare=100 * MIB)
        snapshot.events.clear()
        page = self.open(snapshot)
        self.assertRegex(page.inner_text(".verdict"), "^PyTorch reserved 200.00 MiB for 100.00")
        self.assertIn("expandable_segments:True", page.inner_text("pre.type"))

    def test_the_flame_graph_is_to_scale_and_zooms(self):
        page = self.open(planted("leak"))
        width = page.locator(".flame").bounding_box()["width"]
        weights = page.locator(".flame button", has_text="load_weights")
        leak = page.locator(".flame button", has_text="keeps growing")
        self.assertAlmostEqual(weights.bounding_box()["width"], width * 128 / 1028, delta=2)
        self.assertAlmostEqual(leak.bounding_box()["width"], width * 804 / 1028, delta=2)
        weights.click()
        self.assertAlmostEqual(weights.bounding_box()["width"], width, delta=2)
        self.assertFalse(leak.is_visible())
        page.locator(".flame button", has_text="everything").click()
        self.assertTrue(leak.is_visible())

    def test_markup_in_a_frame_stays_text(self):
        page = self.open(planted(MARKUP))
        for part in (".verdict", ".flame", "summary:has(i)", "pre", "svg title"):
            self.assertIn(MARKUP, "".join(page.locator(part).all_text_contents()), part)
        self.assertEqual(page.locator("img").count(), 0)
        self.assertIsNone(page.evaluate("window.ran"))
        self.assertEqual(self.view(page)[0], 0)

    def test_a_replay_that_fails_is_shown_at_that_moment(self):
        page = self.open(planted("demand", 4096 * MIB), "--capacity", "700MiB", status=1)
        verdict = page.inner_text(".verdict")
        self.assertRegex(verdict, r"^Needs a device of 1\.1\d GiB")
        self.assertRegex(verdict, r"a request for 256.00 MiB .* with 640.00 MiB in use")
        self.assertIn("the request that failed (256.00 MiB)", page.text_content(".flame"))
        self.assertIn("room for 700 MiB", page.text_content(".timeline svg"))
        self.assertTrue(page.is_visible(".area.unplayed"))

    def test_it_follows_the_colour_scheme(self):
        page = self.open(planted("demand"))
        for scheme, is_light in [("light", True), ("dark", False)]:
            page.emulate_media(color_scheme=scheme)
            text, ground = (
                int(page.evaluate(f"getComputedStyle(document.body).{name}")[4:].split(",")[0])
                for name in ("color", "backgroundColor")
            )
            self.assertGreater(ground - text if is_light else text - ground, 150)


if __name__ == "__main__":
    if not (shutil.which("chromium") and importlib.util.find_spec("playwright")):
        print("Skipped: this needs chromium, and Python's playwright.")
        sys.exit(SKIPPED)
    PageTest.command = os.path.abspath(sys.argv.pop(1))
    unittest.main()
