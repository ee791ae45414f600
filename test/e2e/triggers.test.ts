import { expect, test } from 'vitest'
import { gitServer } from './git-server.ts'
import { useConnectedPlatform } from './internet.ts'
import { failure, LONG, sh } from './platform.ts'
import { deliver, ended, pullRequest, SECRET, settingsOf, standardSignature, untilPrinted } from './runs.ts'

const platform = useConnectedPlatform()
const BIND = { name: 'pr-{/repository/id}-{/number}', url: '/repository/clone_url', ref: 'refs/pull/{/number}/head' }
const create = (cmd, more) =>
  platform.catnap.triggers.create({ verify: 'github', secret: SECRET, run: settingsOf(cmd), ...more })
const runsOf = ({ id }) => Array.fromAsync(platform.catnap.runs.list({ trigger: id }))
const deliveriesOf = ({ id }) => Array.fromAsync(platform.catnap.triggers.deliveries(id))
const statusOf = async (name) => (await platform.api('GET', `/v1/sandboxes/${name}`)).status

async function repository() {
  const { url, git, commit } = await gitServer(platform)
  commit({ README: 'main' })
  git('checkout', '--quiet', '--detach')
  const push = (text) => (git('update-ref', 'refs/pull/7/head', commit({ README: text })), { url })
  return { push }
}

test("a pull request's delivery starts one run however often it comes, the next push wakes its sandbox, and closing deletes that", async () => {
  const { push } = await repository()
  const trigger = await create('cat README; echo edited >README; cp $CATNAP_INPUT $CATNAP_OUTPUT', {
    filter: { events: ['pull_request'], actions: ['opened', 'synchronize'] },
    bind: BIND,
  })
  const opened = pullRequest('opened', { ...push('first'), title: '$(touch /tmp/x); é & a+b=%41' })
  expect(await deliver(platform, trigger, opened, { secret: 'another' })).toMatchObject(
    failure(401, 'unauthenticated', /signature/),
  )
  expect((await deliver(platform, trigger, { zen: 'Hello.' }, { event: 'ping' })).body.runId).toBeNull()
  expect((await deliver(platform, trigger, pullRequest('labeled', opened))).body).toMatchObject({
    runId: null,
    outcome: 'ignored',
  })
  expect(await runsOf(trigger)).toEqual([])

  const replies = await Promise.all(
    [0, 1, 2, 3, 4].map((n) => deliver(platform, trigger, opened, { id: 'the-same', isForm: n % 2 === 0 })),
  )
  const { runId } = replies[0].body
  expect(replies).toMatchObject(replies.map(() => ({ status: 202, body: { runId } })))
  const first = await ended(platform, runId)
  expect(first).toMatchObject({ state: 'succeeded', log: 'first', output: opened, sandboxName: 'pr-1296269-7' })
  const sandbox = await platform.catnap.sandboxes.get(first.sandboxId)
  await sandbox.standby()

  const { body } = await deliver(platform, trigger, pullRequest('synchronize', push('second')), { isForm: true })
  expect(await ended(platform, body.runId)).toMatchObject({ state: 'succeeded', log: 'second', sandboxId: sandbox.id })
  expect([(await sandbox.refresh()).lastWake.from, await sh(sandbox, 'git show stash:README')]).toEqual([
    'frozen',
    'edited',
  ])

  await deliver(platform, trigger, pullRequest('closed', opened))
  await expect.poll(() => statusOf(sandbox.id)).toBe(404)
  expect(await runsOf(trigger)).toHaveLength(2)
  expect((await deliveriesOf(trigger)).map(({ outcome }) => outcome)).toEqual([
    'closed',
    'started',
    'started',
    'ignored',
    'ignored',
    'rejected',
  ])
})

test('a trigger that could never work is refused, and one shows none of its secrets', async () => {
  const run = { cmd: 'true', env: { KEY: 'the-value' } }
  const github = { verify: 'github', secret: 'the-secret', run }
  for (const [settings, problem] of [
    [{ run }, /one of verify and schedule/],
    [{ verify: 'standard-webhooks', secret: 'a b', run }, /base64/],
    [{ ...github, bind: { name: 'number' } }, /JSON pointer/],
    [{ ...github, bind: { name: '/a' }, closeOn: {} }, /every delivery/],
    [{ ...github, bind: { ref: '/after' } }, /git.url: is required/],
    [{ schedule: { cron: '61 * * * *' }, run }, /schedule.cron/],
    [{ schedule: { cron: '0 0 31 2 *' }, run }, /no day fits/],
    [{ schedule: { cron: '@daily', timezone: 'Mars' }, run }, /timezone/],
  ])
    expect(await platform.api('POST', '/v1/triggers', settings)).toMatchObject(failure(400, 'invalid_request', problem))
  const { triggers } = platform.catnap
  const trigger = await triggers.create({ ...github, name: 'mine' })
  expect(JSON.stringify([trigger, await Array.fromAsync(triggers.list())])).not.toMatch(/the-value|the-secret/)
  expect(await triggers.update('mine', { enabled: false, secret: SECRET })).toMatchObject({
    url: trigger.url,
    run: { env: ['KEY'] },
  })
  expect((await deliver(platform, trigger, {})).body).toMatchObject({ runId: null, reason: 'The trigger is disabled.' })
  expect((await deliver(platform, { url: `${trigger.url}x` }, {})).status).toBe(404)
  await triggers.delete('mine')
  expect((await deliver(platform, trigger, {})).status).toBe(404)
})

test(
  'a newer push cancels an older run, and a payload reaches no command line and no other sandbox',
  LONG,
  async () => {
    const { push } = await repository()
    const trigger = await create(': >.git/index.lock; cat README; grep -q slow README && sleep 999; true', {
      bind: BIND,
      cancelOlder: true,
    })
    const started = async (payload, to = trigger) => (await deliver(platform, to, payload)).body.runId
    const slow = await started(pullRequest('opened', push('slow')))
    await untilPrinted(platform, slow, 'slow')
    const quick = await started(pullRequest('synchronize', push('quick')))
    const [older, newer] = [await ended(platform, slow), await ended(platform, quick)]
    expect([older, newer]).toMatchObject([
      { state: 'cancelled', stateReason: expect.stringContaining(quick) },
      { state: 'succeeded', log: 'quick', sandboxId: older.sandboxId },
    ])

    const last = await started(pullRequest('synchronize', push('slow again')))
    await untilPrinted(platform, last, 'slow')
    await started(pullRequest('closed', {}))
    const reopened = await ended(platform, await started(pullRequest('reopened', push('back'))))
    expect([(await ended(platform, last)).state, reopened.log, await statusOf(older.sandboxId)]).toEqual([
      'cancelled',
      'back',
      404,
    ])

    const loose = await create('true', { bind: { name: '/name', url: '/url', ref: '/ref' } })
    const { url } = push('any')
    for (const [payload, problem] of [
      [{ name: 'a', url, ref: '--upload-pack=id' }, /git.ref/],
      [{ name: 'a', url: 'ext::sh -c id', ref: 'main' }, /git.url/],
      [{ name: 2 ** 60, url, ref: 'main' }, /too large to be read exactly/],
      [{ url, ref: 'main' }, /bind.name: .* at \/name/],
    ])
      expect(await deliver(platform, loose, payload)).toMatchObject(failure(400, 'invalid_request', problem))
    const own = await platform.sandbox({ name: 'production' })
    expect(await ended(platform, await started({ name: 'production', url, ref: 'main' }, loose))).toMatchObject({
      state: 'failed',
      stateReason: expect.stringMatching(/not made by a trigger/),
    })
    await started({ action: 'closed', name: 'production' }, loose)
    await ended(platform, await started({ name: 'production', url, ref: 'main' }, loose))
    expect(await statusOf(own.id)).toBe(200)
  },
)

test('a secret that is taken from a trigger is taken from its sandboxes', LONG, async () => {
  const { secrets, triggers } = platform.catnap
  await secrets.set('key', { value: 'the-value', hosts: ['a.test'] })
  const trigger = await create('', {
    bind: { name: '/name' },
    run: settingsOf('echo "$KEY"', { sandbox: { secrets: { KEY: 'key' } }, input: {} }),
  })
  const logOfNext = async () =>
    (await ended(platform, (await deliver(platform, trigger, { name: 'keyed' })).body.runId)).log
  const first = await logOfNext()
  await triggers.update(trigger.id, { run: { sandbox: { secrets: null } } })
  expect([first, await logOfNext()]).toEqual(['catnap_secret_key_placeholder\n', '\n'])
})

test('a Standard Webhooks delivery is checked, filtered, logged and delivered again', LONG, async () => {
  const filter = { events: ['ticket.opened'], match: { '/data/priority': [1, 2] } }
  const trigger = await create('cat $CATNAP_INPUT', { verify: 'standard-webhooks', filter })
  const send = (id, body, timestamp = Math.floor(Date.now() / 1000)) => {
    const headers = {
      'webhook-id': id,
      'webhook-timestamp': timestamp,
      'webhook-signature': `v1,b2xk ${standardSignature(id, timestamp, body)}`,
    }
    return platform.api('POST', trigger.url, body, { key: null, headers })
  }
  const ticket = (priority) =>
    `{"type": "ticket.opened", "data": {"id": 12345678901234567890, "priority": ${priority}}}`
  expect(await send('old', ticket(1), 1_700_000_000)).toMatchObject(failure(401, 'unauthenticated', /too old/))
  expect(await send('text', 'no JSON')).toMatchObject(failure(400, 'invalid_request', /not JSON/))
  const { body: ignored } = await send('low', ticket(3))
  expect(ignored).toMatchObject({ runId: null, reason: expect.stringContaining('/data/priority') })
  const { body: taken } = await send('high', ticket(1))
  expect([(await ended(platform, taken.runId)).log, (await send('high', ticket(1))).body]).toEqual([ticket(1), taken])

  const { triggers } = platform.catnap
  await triggers.update(trigger.id, { filter: { match: null } })
  const again = await triggers.redeliver(trigger.id, ignored.id)
  expect([again.redeliveryOf, (await ended(platform, again.runId)).log]).toEqual([ignored.id, ticket(3)])
  expect((await triggers.delivery(trigger.id, taken.id)).payload.data.priority).toBe(1)
})

test('a schedule starts a run at its time, also after a restart of the Worker', LONG, async () => {
  const { triggers } = platform.catnap
  const trigger = await triggers.create({
    schedule: { cron: '* * * * *', timezone: 'Asia/Kolkata' },
    run: settingsOf('cp $CATNAP_INPUT $CATNAP_OUTPUT'),
  })
  await platform.killWorker()
  // Nothing calls the platform meanwhile, so its alarm alone can have done it.
  await expect.poll(() => Date.now() - Date.parse(trigger.nextRunAt)).toBeGreaterThan(15_000)
  const asked = Date.now()
  await triggers.update(trigger.id, { enabled: false })
  const { id } = (await runsOf(trigger)).at(-1)
  const run = await ended(platform, id)
  expect([run.output, Date.parse(run.createdAt) < asked]).toEqual([{ scheduledAt: trigger.nextRunAt }, true])
})
