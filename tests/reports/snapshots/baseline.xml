<?xml version="1.0" encoding="utf-8"?>
<testsuites name="ovaction" tests="24" failures="2" errors="1" time="1.235">
<testsuite errors="1" failures="2" name="ovaction.CPU.f32" skipped="6" tests="24" time="0.240">
<properties><property name="OpenVINO" value="2026.5.1" /><property name="Device" value="CPU (Some CPU)" /><property name="Precision" value="f32" /><property name="Baseline" value="baseline.json" /><property name="Fail on" value="regression" /><property name="CPU" value="Some CPU" /><property name="ovaction" value="1.0.0" /><property name="Time" value="1.2 s" /><property name="Reused results" value="1" /><property name="No value checked" value="1" /></properties>
<system-out>Gate failed: 1 regressed, 2 failing, out of 12 models; this change weakens its own check
Not checked: any value of "bare"; anything (skipped) of "left-alone".
12 models: 6 passed, 5 failed, 1 skipped (1 regressed, 2 failing, 2 known, 1 fixed, 1 flaky).
No value was checked for 1 of the 6 that passed.
1 of 12 results reused from the cache.
To repeat: ovaction run 'my models'
Weakened check (tolerance): loosened: atol rose from 1e-07 to 0.1
Removed: gone on CPU at f32
Warning: A rule matches nothing.
Note: The baseline is from another CPU.</system-out>
<testcase name="import[abort]" classname="ovaction.CPU.f32" />
<testcase name="execution[abort]" time="0.020000" classname="ovaction.CPU.f32"><error type="crash" message="Failing: crashed (SIGABRT). (crash at compile)">Failing: crashed (SIGABRT).
SIGABRT</error></testcase>
<testcase name="import[bare]" classname="ovaction.CPU.f32" />
<testcase name="execution[bare]" time="0.020000" classname="ovaction.CPU.f32"><system-out>No value checked: no inputs to run it on.
No inputs to run it on.
It passed at compile: no value was checked against a reference.</system-out></testcase>
<testcase name="import[broke]" classname="ovaction.CPU.f32" />
<testcase name="execution[broke]" time="0.020000" classname="ovaction.CPU.f32"><failure type="mismatch" message="Regressed: output &quot;y&quot; gives 6.0 where its test data has 6.6; it diverges at Mod. (mismatch at compare)">Regressed: output "y" gives 6.0 where its test data has 6.6; it diverges at Mod.
Output "y" has 2 of 6 values outside the bound.
In the baseline it passed at compare.
Diverging node: Mod "block3/mod" (output "t7")
Its inputs are right and its output is wrong.
Hint: Try int32.
A regression can't be accepted: fix the model or its test data, or add an xfail rule.</failure></testcase>
<testcase name="import[expected]" time="0.020000" classname="ovaction.CPU.f32"><skipped type="skipped" message="Known failure: unsupported operator (custom::Unheard); xfail: Needs a custom kernel. (unsupported-op at import)">Known failure: unsupported operator (custom::Unheard); xfail: Needs a custom kernel.
OpenVINO lacks custom::Unheard (1 node).
Xfail: Needs a custom kernel</skipped></testcase>
<testcase name="execution[expected]" classname="ovaction.CPU.f32"><skipped type="skipped" message="Not run, as the import test failed: unsupported-op at import" /></testcase>
<testcase name="import[generated]" classname="ovaction.CPU.f32" />
<testcase name="execution[generated]" time="0.020000" classname="ovaction.CPU.f32"><system-out>Passed: its values match.
Inputs generated with seed 7: "input_ids" 1x16. Reference: onnxruntime 1.22.
Bound for "y": rtol=0.002, atol=3e-05 (measured noise)</system-out></testcase>
<testcase name="import[good]" classname="ovaction.CPU.f32" />
<testcase name="execution[good]" time="0.020000" classname="ovaction.CPU.f32"><system-out>Passed: its values match.
Bound for "y": rtol=0.001, atol=1e-07 (the default)</system-out></testcase>
<testcase name="import[left-alone]" time="0.020000" classname="ovaction.CPU.f32"><skipped type="skipped" message="Skipped: Too slow." /></testcase>
<testcase name="execution[left-alone]" classname="ovaction.CPU.f32"><skipped type="skipped" message="Skipped: Too slow." /></testcase>
<testcase name="import[mended]" classname="ovaction.CPU.f32" />
<testcase name="execution[mended]" time="0.020000" classname="ovaction.CPU.f32"><system-out>Fixed: it passes now.
In the baseline it failed at compare (mismatch).
Bound for "y": rtol=0.001, atol=1e-07 (the default)</system-out></testcase>
<testcase name="import[shifted]" classname="ovaction.CPU.f32" />
<testcase name="execution[shifted]" time="0.020000" classname="ovaction.CPU.f32"><skipped type="skipped" message="Known failure: outputs differ (values differ). (mismatch at compare)">Known failure: outputs differ (values differ).
Output "y" has 2 of 6 values outside the bound.
In the baseline it failed at compile (compile-error).</skipped></testcase>
<testcase name="import[unheard]" time="0.020000" classname="ovaction.CPU.f32"><failure type="unsupported-op" message="Failing: unsupported operator (custom::Unheard). (unsupported-op at import)">Failing: unsupported operator (custom::Unheard).
OpenVINO lacks custom::Unheard (1 node).</failure></testcase>
<testcase name="execution[unheard]" classname="ovaction.CPU.f32"><skipped type="skipped" message="Not run, as the import test failed: unsupported-op at import" /></testcase>
<testcase name="import[vacuous]" classname="ovaction.CPU.f32" />
<testcase name="execution[vacuous]" time="0.020000" classname="ovaction.CPU.f32"><system-out>Passed: its values match.
Bound for "y": rtol=0.001, atol=1e-07 (the default)
Warning: An output of all zeros would pass.</system-out></testcase>
<testcase name="import[wobbly]" classname="ovaction.CPU.f32" />
<testcase name="execution[wobbly]" time="0.020000" classname="ovaction.CPU.f32"><system-out>Flaky: it failed once, then passed twice in a fresh process.
It failed once, then passed twice in a fresh process.
Bound for "y": rtol=0.001, atol=1e-07 (the default)</system-out></testcase>
</testsuite>
</testsuites>
