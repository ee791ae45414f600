// Runs, and the deliveries that start them.
import { createHmac, randomUUID } from 'node:crypto'
import { expect } from 'vitest'
import { SMALL } from './platform.ts'

export const SECRET = `whsec_${btoa('the secret of the tests, 32 long')}`
export const DENY = { default: 'deny', rules: [{ host: 'api.test', action: 'allow' }] }

export function settingsOf(cmd, { sandbox, ...more } = {}) {
  return { cmd, sandbox: { ...SMALL, ...sandbox }, ...more }
}

/** A run that has ended, with its `trace` and `log`. */
export async function ended({ catnap: { runs } }, id) {
  const run = await runs.wait(id)
  const [trace, logs] = await Promise.all([Array.fromAsync(runs.trace(id)), Array.fromAsync(runs.logs(id))])
  return { ...run, trace, log: logs.map(({ text }) => text).join('') }
}

export async function runToEnd(platform, cmd, more) {
  return ended(platform, (await platform.catnap.runs.start(settingsOf(cmd, more))).id)
}

export async function untilPrinted({ catnap: { runs } }, id, wanted) {
  let log = ''
  for await (const { text } of runs.logs(id, { follow: true })) if ((log += text).includes(wanted)) return
  expect.unreachable(`the run ended with ${JSON.stringify(await runs.get(id))}, and printed only: ${log}`)
}

/** The run has this one finding, in its result and in its trace, about a step that is like `step`. */
export function expectBlocked({ state, stateReason, findings, trace, log }, guardrail, reason, step) {
  expect({ state, findings }, `${stateReason} ${log}`).toEqual({
    state: 'blocked',
    findings: [{ guardrail, step: expect.any(Number), reason: expect.stringMatching(reason) }],
  })
  expect(trace).toContainEqual(expect.objectContaining({ type: 'finding', ...findings[0] }))
  expect(trace.find((event) => event.step === findings[0].step)).toMatchObject(step)
}

/** The parts of GitHub's pull_request payload that matter here, in its own layout. */
export function pullRequest(
  action,
  { number = 7, url, sha = 'f'.repeat(40), api = 'https://api.github.com', title = 'A change' },
) {
  const repository = {
    id: 1_296_269,
    name: 'app',
    full_name: 'acme/app',
    private: true,
    clone_url: url,
    default_branch: 'main',
  }
  return {
    action,
    number,
    pull_request: {
      id: 2_900_000_000 + number,
      number,
      state: action === 'closed' ? 'closed' : 'open',
      title,
      body: null,
      draft: false,
      comments_url: `${api}/repos/acme/app/issues/${number}/comments`,
      head: { label: 'acme:topic', ref: 'topic', sha, repo: repository },
      base: { label: 'acme:main', ref: 'main', repo: repository },
    },
    repository,
    sender: { login: 'octocat', type: 'User' },
    installation: { id: 456 },
  }
}

/** As GitHub sends it. */
export function deliver(
  platform,
  { url },
  payload,
  { id = randomUUID(), event = 'pull_request', isForm = false, secret = SECRET } = {},
) {
  const body = isForm ? String(new URLSearchParams({ payload: JSON.stringify(payload) })) : JSON.stringify(payload)
  const headers = {
    'Content-Type': isForm ? 'application/x-www-form-urlencoded' : 'application/json',
    'User-Agent': 'GitHub-Hookshot/0000000',
    'X-GitHub-Delivery': id,
    'X-GitHub-Event': event,
    'X-Hub-Signature-256': `sha256=${createHmac('sha256', secret).update(body).digest('hex')}`,
  }
  return platform.api('POST', url, body, { key: null, headers })
}

/** By the specification of Standard Webhooks, and not by its library. */
export function standardSignature(id, timestamp, body) {
  const key = Buffer.from(SECRET.slice('whsec_'.length), 'base64')
  return `v1,${createHmac('sha256', key).update(`${id}.${timestamp}.${body}`).digest('base64')}`
}
