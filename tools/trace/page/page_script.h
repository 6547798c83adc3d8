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

function duration(microseconds) {
  const [unit, name] = microseconds >= 1e6 ? [1e6, "s"] : [1e3, "ms"];
  return `${Number((microseconds / unit).toFixed(6))} ${name}`;
}

// Follows a rising line of [x, y] points from one coordinate to the other.
function follow(points, from, value) {
  let low = 0, high = points.length - 1;
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (points[middle][from] <= value) low = middle; else high = middle;
  }
  const [a, b] = [points[low], points[high]];
  const share = (value - a[from]) / (b[from] - a[from] || 1);
  return a[1 - from] + share * (b[1 - from] - a[1 - from]);
}

// Events that have no time of their own closely followed the last that has one,
// so the rest of a long interval is a pause after them.
function withPause([event, time], index, all) {
  const COARSEST_TICK = 4000;
  const [next, then] = all[index + 1] ?? [event, time];
  const paused = next - event > 1 && then - time > 2 * COARSEST_TICK;
  return paused ? [[event, time], [next - 1, time + COARSEST_TICK]] : [[event, time]];
}

// The axis that every pool's plot shares. Its view is a range of events, which
// it spaces evenly or by their times.
class Timeline {
  constructor(element) {
    this.plots = [...element.querySelectorAll("svg")].map(svg => new Plot(svg, this));
    this.events = Math.max(this.plots[0].samples.at(-1).event, 1);
    this.times = JSON.parse(element.dataset.times);
    this.timed = this.byTime = this.times.length > 1;
    if (this.timed) {
      // The first and last events may have no time of their own.
      const end = this.times.at(-1)[1];
      this.times = [[0, 0], ...this.times.filter(([event]) => event > 1 && event < this.events),
                    [this.events, end * 1.001]].flatMap(withPause);
    }
    this.output = element.querySelector("output");
    this.toggle = element.querySelector("[name=axis]") ?? {};
    this.toggle.onclick = () => {
      this.byTime = !this.byTime;
      this.show(this.from, this.to);
    };
    for (const [name, factor] of [["in", 0.25], ["out", 4], ["all", Infinity]]) {
      element.querySelector(`[name=${name}]`).onclick = () => this.zoom(factor);
    }
    for (const plot of this.plots) this.listen(plot);
    this.show(0, this.events);
  }

  listen(plot) {
    const {svg} = plot;
    let anchor = null;  // Where a drag began.
    svg.onpointerdown = pointer => {
      anchor = this.eventAt(svg, pointer);
      svg.setPointerCapture(pointer.pointerId);
    };
    svg.onpointermove = pointer => {
      const event = this.eventAt(svg, pointer);
      for (const each of this.plots) each.highlight(anchor ?? event, event);
      this.output.value = plot.describe(event);
    };
    svg.onpointerup = pointer => {
      const event = this.eventAt(svg, pointer);
      if (anchor !== null && Math.abs(this.x(event) - this.x(anchor)) > 3) {
        this.show(Math.min(anchor, event), Math.max(anchor, event));
      }
      anchor = null;
    };
    svg.onpointercancel = () => { anchor = null; };
    svg.onpointerleave = () => this.show(this.from, this.to);
    svg.ondblclick = () => this.show(0, this.events);
  }

  // About the failure or the peak, if that is in view.
  zoom(factor) {
    const {event} = this.plots[0].moment;
    const inView = this.from <= event && event <= this.to;
    const centre = inView ? event : (this.from + this.to) / 2;
    const span = Math.min((this.to - this.from) * factor, this.events);
    const from = Math.max(0, Math.min(centre - span / 2, this.events - span));
    this.show(from, from + span);
  }

  time(event) { return follow(this.times, 0, event); }
  place(event) { return this.byTime ? this.time(event) : event; }
  eventOf(place) { return this.byTime ? follow(this.times, 1, place) : place; }

  x(event) {
    const share = (this.place(event) - this.start) / (this.end - this.start);
    return LEFT + (RIGHT - LEFT) * Math.max(0, Math.min(share, 1));
  }

  eventAt(svg, pointer) {
    const box = svg.getBoundingClientRect();
    const x = (pointer.clientX - box.left) / box.width * 1000;
    const share = Math.max(0, Math.min((x - LEFT) / (RIGHT - LEFT), 1));
    return this.eventOf(this.start + share * (this.end - this.start));
  }

  // [x, label] for each mark along the axis.
  ticks() {
    const step = decimalStep(this.end - this.start, 8), ticks = [];
    for (let at = Math.ceil(this.start / step) * step; at <= this.end; at += step) {
      ticks.push([this.x(this.eventOf(at)), this.byTime ? duration(at) : count(at)]);
    }
    return ticks;
  }

  show(from, to) {
    this.to = Math.min(Math.max(Math.ceil(to), Math.floor(from) + FEWEST_EVENTS), this.events);
    this.from = Math.max(Math.min(Math.floor(from), this.to - FEWEST_EVENTS), 0);
    [this.start, this.end] = [this.place(this.from), this.place(this.to)];
    for (const plot of this.plots) plot.draw();
    this.toggle.textContent = this.byTime ? "By event" : "By time";
    this.output.value = `Events ${count(this.from)} to ${count(this.to)}. Drag to zoom.`;
  }
}

// One pool's memory and driver calls.
class Plot {
  constructor(svg, axis) {
    const data = JSON.parse(svg.previousElementSibling.textContent);
    this.samples = data.samples.map(([event, live, cached, held, calls]) =>
      ({event, live, cached, held, calls}));
    this.reserved = data.reserved.map(([event, bytes]) => ({event, bytes}));
    this.replayed = data.replayed;
    this.moment = data.moment;
    this.svg = svg;
    this.axis = axis;
  }

  get from() { return this.axis.from; }
  get to() { return this.axis.to; }
  x(event) { return this.axis.x(event); }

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

  draw() {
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

    for (const [x, label] of this.axis.ticks()) {
      this.add("text", {class: "tick", x, y: 324, "text-anchor": "middle"}, label);
    }
    this.band = this.add("rect", {class: "band", height: CALLS.bottom});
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
    const at = this.samples.findLast(sample => sample.event <= event) ?? this.samples[0];
    const when = this.axis.timed ? `, at ${duration(Math.round(this.axis.time(at.event) / 100) * 100)}` : "";
    return `Event ${count(at.event)}${when}: ${size(at.live)} in use` +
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
