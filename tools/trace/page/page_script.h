// Draws the timelines and zooms them and the flame graphs. It handles numbers
// alone: users' text is in the page's HTML, already escaped.
#pragma once

#include <string_view>

namespace cucache::trace {

inline constexpr std::string_view kPageScript = R"js(
"use strict";
const LEFT = 70, RIGHT = 970;
const MEMORY = {top: 14, bottom: 226}, CALLS = {top: 256, bottom: 306};
const FEWEST_EVENTS = 4;

const count = n => n.toLocaleString("en-US");
function size(bytes) {
  const unit = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 5);
  const name = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"][unit];
  return `${Number((bytes / 1024 ** unit).toFixed(2))} ${name}`;
}

// 1, 2 or 5 times a power of ten: the least that covers `span` in `ticks` steps.
function decimalStep(span, ticks) {
  for (let power = 1; ; power *= 10) {
    const step = [power, 2 * power, 5 * power].find(s => s * ticks >= span);
    if (step) return step;
  }
}

class Timeline {
  constructor(element) {
    const data = JSON.parse(element.querySelector("script").textContent);
    this.samples = data.samples.map(([event, live, cached, held, calls]) =>
      ({event, live, cached, held, calls}));
    this.reserved = data.reserved.map(([event, bytes]) => ({event, bytes}));
    this.replayed = data.replayed;
    this.moment = data.moment;
    this.events = Math.max(this.samples.at(-1).event, 1);
    this.svg = element.querySelector("svg");
    this.output = element.querySelector("output");
    this.listen(element);
    this.show(0, this.events);
  }

  listen(element) {
    let anchor = null;  // Where a drag began.
    this.svg.onpointerdown = pointer => {
      anchor = this.eventAt(pointer);
      this.svg.setPointerCapture(pointer.pointerId);
    };
    this.svg.onpointermove = pointer => {
      const event = this.eventAt(pointer);
      this.highlight(anchor ?? event, event);
      this.describe(event);
    };
    this.svg.onpointerup = pointer => {
      const event = this.eventAt(pointer);
      if (anchor !== null && Math.abs(this.x(event) - this.x(anchor)) > 3) {
        this.show(Math.min(anchor, event), Math.max(anchor, event));
      }
      anchor = null;
    };
    this.svg.onpointercancel = () => { anchor = null; };
    this.svg.onpointerleave = () => this.show(this.from, this.to);
    this.svg.ondblclick = () => this.show(0, this.events);
    for (const [name, factor] of [["in", 0.25], ["out", 4], ["all", Infinity]]) {
      element.querySelector(`[name=${name}]`).onclick = () => this.zoom(factor);
    }
  }

  // About the failure or the peak, if that is in view.
  zoom(factor) {
    const {event} = this.moment;
    const inView = this.from <= event && event <= this.to;
    const centre = inView ? event : (this.from + this.to) / 2;
    const span = Math.min((this.to - this.from) * factor, this.events);
    const from = Math.max(0, Math.min(centre - span / 2, this.events - span));
    this.show(from, from + span);
  }

  x(event) {
    const share = (event - this.from) / (this.to - this.from);
    return LEFT + (RIGHT - LEFT) * Math.max(0, Math.min(share, 1));
  }

  eventAt(pointer) {
    const box = this.svg.getBoundingClientRect();
    const x = (pointer.clientX - box.left) / box.width * 1000;
    const share = Math.max(0, Math.min((x - LEFT) / (RIGHT - LEFT), 1));
    return this.from + share * (this.to - this.from);
  }

  add(name, attributes, text = "") {
    const element = document.createElementNS(this.svg.namespaceURI, name);
    for (const entry of Object.entries(attributes)) element.setAttribute(...entry);
    element.textContent = text;
    return this.svg.appendChild(element);
  }

  // The points in view, with the one that is in effect as the view begins.
  visible(points) {
    const first = points.findLastIndex(point => point.event <= this.from);
    return points.slice(Math.max(first, 0)).filter(point => point.event <= this.to);
  }

  // Draws a panel's grid, and gives its vertical scale.
  scale(panel, most, step, label) {
    const y = value => panel.bottom - (panel.bottom - panel.top) * value / (most || 1);
    for (let value = 0; value <= most; value += step) {
      this.add("path", {class: "grid", d: `M${LEFT} ${y(value)}H${RIGHT}`});
      this.add("text", {x: LEFT - 8, y: y(value) + 4, "text-anchor": "end"}, label(value));
    }
    return y;
  }

  // Steps, since each value holds until the next.
  steps(classes, points, end, y, value) {
    if (points.length === 0) return;
    const start = this.x(points[0].event);
    let d = `M${start} ${y(value(points[0]))}`;
    for (const point of points) {
      d += `H${this.x(point.event).toFixed(1)}V${y(value(point)).toFixed(1)}`;
    }
    d += `H${this.x(end)}`;
    if (classes.startsWith("area")) d += `V${y(0)}H${start}z`;
    this.add("path", {class: classes, d});
  }

  show(from, to) {
    this.to = Math.min(Math.max(Math.ceil(to), Math.floor(from) + FEWEST_EVENTS), this.events);
    this.from = Math.max(Math.min(Math.floor(from), this.to - FEWEST_EVENTS), 0);
    this.svg.replaceChildren();
    const samples = this.visible(this.samples);
    const played = samples.filter(sample => sample.event <= this.replayed);
    const reserved = this.visible(this.reserved);
    const most = Math.max(...samples.map(at => Math.max(at.live, at.held)),
                          ...reserved.map(at => at.bytes), this.moment.room, 1);
    const y = this.scale(MEMORY, most, 2 ** Math.ceil(Math.log2(most / 6 + 1)), size);
    if (played.length < samples.length) {
      this.steps("area unplayed", samples, this.to, y, at => at.live);
    }
    this.steps("area free", played, this.replayed, y, at => at.held);
    this.steps("area cached", played, this.replayed, y, at => at.live + at.cached);
    this.steps("area live", played, this.replayed, y, at => at.live);
    this.steps("line held", played, this.replayed, y, at => at.held);
    this.steps("line reserved", reserved, this.to, y, at => at.bytes);
    this.markMoment(y);

    const calls = played.at(-1)?.calls ?? 0;
    const yCalls = this.scale(CALLS, calls, decimalStep(calls, 2), count);
    this.add("text", {x: LEFT, y: CALLS.top - 7}, "Driver calls so far");
    this.steps("line live", played, this.replayed, yCalls, at => at.calls);

    const step = decimalStep(this.to - this.from, 8);
    for (let event = Math.ceil(this.from / step) * step; event <= this.to; event += step) {
      this.add("text", {class: "tick", x: this.x(event), y: 324, "text-anchor": "middle"}, count(event));
    }
    this.band = this.add("rect", {class: "band", height: CALLS.bottom});
    this.output.value = `Events ${count(this.from)} to ${count(this.to)}. Drag to zoom.`;
  }

  markMoment(y) {
    const {event, bytes, failed, room} = this.moment;
    if (room) {
      this.add("path", {class: "failure", d: `M${LEFT} ${y(room)}H${RIGHT}`});
      this.add("text", {class: "failed", x: LEFT + 4, y: y(room) - 4}, `room for ${size(room)}`);
    }
    if (event < this.from || event > this.to) return;
    const x = this.x(event);
    if (failed) {
      const onLeft = x > (LEFT + RIGHT) / 2;
      this.add("path", {class: "failure", d: `M${x} 0V${MEMORY.bottom}`});
      this.add("text", {class: "failed", x: x + (onLeft ? -8 : 8), y: MEMORY.bottom + 14,
                        "text-anchor": onLeft ? "end" : "start"}, "out of memory");
    }
    this.add("circle", {class: "peak", cx: x, cy: y(bytes), r: 4});
  }

  highlight(a, b) {
    this.band.setAttribute("x", this.x(Math.min(a, b)));
    this.band.setAttribute("width", Math.max(Math.abs(this.x(a) - this.x(b)), 1));
  }

  describe(event) {
    const at = this.samples.findLast(sample => sample.event <= event);
    this.output.value = `Event ${count(at.event)}: ${size(at.live)} in use` +
      (at.event > this.replayed ? ", had it fitted" :
       `, ${size(at.cached)} cached, ${size(at.held)} held, ${count(at.calls)} driver calls`);
  }
}

for (const element of document.querySelectorAll(".timeline")) new Timeline(element);

for (const graph of document.querySelectorAll(".flame")) {
  graph.onclick = ({target}) => {
    if (target === graph) return;
    graph.style.setProperty("--start", target.style.getPropertyValue("--from"));
    graph.style.setProperty("--end", target.style.getPropertyValue("--to"));
  };
}
)js";

}  // namespace cucache::trace
