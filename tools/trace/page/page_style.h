#pragma once

#include <string_view>

namespace cucache::trace {

inline constexpr std::string_view kPageStyle = R"css(
:root {
  color-scheme: light dark;
  --page: #f5f6f8; --card: #fff; --text: #1b2230; --muted: #5b6577;
  --rule: #dfe3ea; --live: #3b7dd8; --cached: #f0a92e; --free: #d5dae3;
  --reserved: #cf3e53; --own: #bcd4f5; --library: #e4e8ee; --alarm: #f6bcc4;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #11141a; --card: #1a1f28; --text: #e6e9ef; --muted: #9aa4b5;
    --rule: #2c3441; --live: #4a8be0; --cached: #e9a93c; --free: #3a4454;
    --reserved: #ff7b8c; --own: #2a4c7c; --library: #2c3441; --alarm: #7d2f3c;
  }
}
.live { --colour: var(--live) }
.cached { --colour: var(--cached) }
.free { --colour: var(--free) }
.held { --colour: var(--text) }
.reserved, .leak { --colour: var(--reserved) }
.unplayed { --colour: var(--own) }
.own { --colour: var(--own) }
.library { --colour: var(--library) }
.alarm { --colour: var(--alarm) }
.tag0 { --colour: #1fa392 }
.tag1 { --colour: #8d6bd6 }
.tag2 { --colour: #d9699f }
.tag3 { --colour: #86b33e }
.tag4 { --colour: #62c0e6 }

* { box-sizing: border-box }
body {
  max-width: 1120px; margin: 0 auto; padding: 24px 20px 40px;
  background: var(--page); color: var(--text);
  font: 15px/1.45 system-ui, sans-serif;
}
h1 { margin: 0; font-size: 24px }
h2 { margin: 32px 0 0; font-size: 19px }
h3 { margin: 0 0 4px; font-size: 16px }
.pool::first-letter, .pools td:first-child::first-letter { text-transform: uppercase }
h1, p, li, td.text { overflow-wrap: anywhere }
p { margin: 4px 0 10px }
.quiet, th, dt, .legend { color: var(--muted); font-size: 13px }
section, dl > div {
  min-width: 0; padding: 14px 18px; border: 1px solid var(--rule);
  border-radius: 8px; background: var(--card);
}
section { margin-top: 14px; overflow-x: auto }
dl, .pair { display: grid; gap: 0 14px }
dl {
  margin: 14px 0 0; row-gap: 14px;
  grid-template-columns: repeat(auto-fit, minmax(150px, 1fr));
}
dd { margin: 0; font-size: 23px; font-weight: 600 }
dd.quiet { font-size: 13px; font-weight: 400 }
.pair { grid-template-columns: repeat(auto-fit, minmax(min(400px, 100%), 1fr)) }
.verdict { border-left: 4px solid var(--live) }
.verdict.failed { border-left-color: var(--reserved) }
.verdict h2 { margin: 0; font-size: 22px }
.verdict h3 { margin: 2px 0 8px; font-size: 17px; font-weight: 500 }
.verdict p { margin: 2px 0 }
.verdict .meter { height: 14px; margin: 12px 0 6px; background: var(--free) }
.verdict .legend { margin: 0; color: var(--text) }
summary { cursor: pointer }
details { margin-top: 10px }
td details { margin: 0 }
pre { margin: 6px 0; font-size: 12px; white-space: pre-wrap }
pre.type {
  margin: -4px 0 12px; padding: 7px 12px; border-radius: 4px;
  background: var(--library); font-size: 13px; user-select: all;
}
h4 { margin: 10px 0 0; font-size: 14px }
.warning { margin: 8px 0; padding-left: 10px; border-left: 3px solid var(--cached) }

table { width: 100%; border-collapse: collapse; font-size: 14px }
th, td {
  padding: 4px 0 4px 14px; border-bottom: 1px solid var(--rule);
  text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums;
}
th { font-weight: 500 }
tr:last-child td { border: 0 }
tr > :first-child { padding-left: 0 }
.text { text-align: left; white-space: normal }
.meter { display: flex; min-width: 90px; height: 10px }
.meter b { background: var(--colour) }
.buckets td:nth-child(2) { width: 40% }
.spark { display: inline-flex; align-items: end; gap: 1px; height: 18px; vertical-align: middle }
.spark b { width: 5px; min-height: 1px; background: var(--reserved) }

.legend { display: flex; flex-wrap: wrap; gap: 2px 18px; margin: 0 0 8px; padding: 0 }
.legend li { list-style: none }
i {
  display: inline-block; width: 11px; height: 11px; margin-right: 6px;
  border-radius: 2px; background: var(--colour); vertical-align: -1px;
}
i.line { width: 16px; height: 2px; vertical-align: 3px }
i.edge { width: 2px; background: var(--text) }

.plot { min-width: 640px }
svg { display: block; width: 100%; fill: none }
svg text { fill: var(--muted); font-size: 11px }
.grid { stroke: var(--rule) }
.area { fill: var(--colour) }
path.line { stroke: var(--colour); stroke-width: 1.5 }
.peak { fill: var(--card); stroke: var(--text); stroke-width: 1.5 }
.failure { stroke: var(--reserved); stroke-dasharray: 4 3 }
svg text.failed { fill: var(--reserved); font-weight: 600 }
.band { fill: var(--text); opacity: .15 }
.timeline svg { cursor: crosshair; user-select: none; touch-action: pan-y }
.controls { display: flex; flex-wrap: wrap; align-items: center; gap: 6px; margin-top: 6px }
.controls output { flex: 1 }
button { color: inherit; font: inherit; font-size: 13px; cursor: pointer }
.controls button {
  padding: 2px 10px; border: 1px solid var(--rule); border-radius: 4px;
  background: var(--page);
}
.bar { stroke: var(--colour); stroke-width: 17 }
.bar:hover { opacity: .7 }
path.edge { stroke: var(--text) }

/* A frame lies from --from to --to, and the graph shows --start to --end. */
.flame { --start: 0; --end: 1; position: relative; overflow: hidden }
.flame button {
  --scale: calc(100% / (var(--end) - var(--start)));
  position: absolute; top: calc(var(--row) * 21px); height: 20px;
  left: max(0%, (var(--from) - var(--start)) * var(--scale));
  width: calc((min(var(--to), var(--end)) - max(var(--from), var(--start))) * var(--scale) - 1px);
  padding: 0; border: 0; border-radius: 2px; background: var(--colour);
  overflow: hidden; font-size: 12px; text-align: left; text-indent: 5px;
  white-space: nowrap;
}
.flame button:hover { filter: brightness(1.1) }
)css";

}  // namespace cucache::trace
