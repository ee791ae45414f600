import { spawnSync } from 'node:child_process'
import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import YAML from 'yaml'
import { PORTS } from '../../cli/host-install/layout.ts'
import { expose } from '../../worker/metrics/exposition.ts'

const root = path.resolve(import.meta.dirname, '../..')
const read = (name) => fs.readFileSync(path.join(root, name), 'utf8')
const rules = YAML.parse(read('deploy/alerts.yml')).groups.flatMap((group) => group.rules)
const cases = YAML.parse(read('test/deploy/alert-cases.yml'))
const page = read('docs/monitoring.md')

function expectPromtoolPasses(args, input) {
  const { status, stdout, stderr } = spawnSync('promtool', args, { cwd: root, input, encoding: 'utf8' })
  expect(status, stdout + stderr).toBe(0)
}

function promtoolTests({ alert, labels: own, annotations }) {
  const { labels, series } = cases[alert]
  const summary = annotations.summary.replaceAll(/\{\{ \$labels\.(\w+) \}\}/g, (_, name) => labels[name])
  const fired = { exp_labels: { ...labels, ...own }, exp_annotations: { ...annotations, summary } }
  return Object.entries({ firing: [fired], quiet: [] }).map(([kind, expected]) => ({
    name: `${alert} ${kind}`,
    interval: '1m',
    input_series: series.map((each) => ({ series: each.name, values: each[kind] })),
    alert_rule_test: [{ eval_time: '40m', alertname: alert, exp_alerts: expected }],
  }))
}

test('each alert fires when it should, and only then', () => {
  using folder = fs.mkdtempDisposableSync(path.join(os.tmpdir(), 'catnap-alerts-'))
  const file = path.join(folder.path, 'tests.json')
  const tests = rules.flatMap(promtoolTests)
  fs.writeFileSync(file, JSON.stringify({ rule_files: [path.join(root, 'deploy/alerts.yml')], tests }))
  expectPromtoolPasses(['test', 'rules', file])
})

test('the sample configuration is valid, and has the jobs of the rules at the ports of an installed host', () => {
  expectPromtoolPasses(['check', 'config', '--syntax-only', 'deploy/prometheus.yml'])
  expectPromtoolPasses(['check', 'rules', 'deploy/alerts.yml'])
  const jobs = YAML.parse(read('deploy/prometheus.yml')).scrape_configs
  const named = rules.flatMap(({ expr }) => Array.from(expr.matchAll(/job="(.+?)"/g), ([, job]) => job))
  expect(new Set(named)).toEqual(new Set(jobs.map((job) => job.job_name)))
  for (const port of [PORTS.monitor, PORTS.tunnelMetrics]) expect(JSON.stringify(jobs)).toContain(`:${port}`)
})

// test/e2e/operations.test.ts holds the page's metrics to those that are served.
test('the manual says what to do about each alert, and has each metric that one uses', () => {
  const sections = Array.from(page.matchAll(/^### (Catnap\w+)\n\n\S/gm), ([, name]) => name)
  expect(sections).toEqual(rules.map(({ alert }) => alert))
  for (const { alert, expr, annotations } of rules) {
    expect(annotations.runbook).toBe(`docs/monitoring.md#${alert.toLowerCase()}`)
    for (const name of expr.match(/catnap_\w+/g) ?? []) expect(page).toContain(`| \`${name.replace(/_bucket$/, '')}\``)
  }
})

test('any text stays the value of one label', async () => {
  const hostile = fc.string({ unit: fc.constantFrom('"', '\\', '\n', '}', '{', ',', '#', ' ', 'n', 'é') })
  const texts = [...new Set(await fc.sample(fc.oneof(hostile, fc.string({ unit: 'grapheme' })), 300))]
  const text = expose([{ name: 'catnap_things', help: 'Things.', samples: texts.map((host) => [{ host }, 1]) }])
  expectPromtoolPasses(['check', 'metrics'], text)
  const values = text.split('\n').slice(2, -1)
  expect(values.map((line) => JSON.parse(/^catnap_things\{host=(".*")\} 1$/s.exec(line)[1]))).toEqual(texts)
})
