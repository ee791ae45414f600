// Random lifecycle calls on real sandboxes, each checked against a model. CATNAP_TEST_SEED chooses them.
import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { readFromDisk, sh, SMALL, usePlatform } from '../e2e/platform.ts'

const platform = usePlatform(['--hosts', '2', '--upload-seconds', '2', '--sweep-seconds', '2'])
const STEPS = 100
const isFree = ({ state }) => state === 'running' || state === 'standby'
const contentOf = ({ disk, memory }) => ({ disk, memory })

/** For each call: whether the model allows it, how it is made, and what the model is afterwards. */
const CALLS = {
  write: {
    allowed: isFree,
    make: (sandbox, { value }) => sh(sandbox, `echo ${value} | tee file >/dev/shm/file`),
    next: (_, { value }) => ({ state: 'running', disk: `${value}`, memory: `${value}` }),
  },
  read: {
    allowed: isFree,
    make: async (sandbox, _, { disk, memory }) => {
      expect(await readFromDisk(sandbox, 'echo "$(cat file),$(cat /dev/shm/file)"')).toBe(`${disk},${memory}`)
    },
    next: () => ({ state: 'running' }),
  },
  standby: {
    allowed: isFree,
    make: (sandbox, { value }) => sandbox.standby({ tier: ['frozen', 'disk', 'archive'][value % 3] }),
    next: () => ({ state: 'standby' }),
  },
  pause: {
    allowed: ({ state }) => state !== 'stopped',
    make: (sandbox) => sandbox.pause(),
    next: () => ({ state: 'paused' }),
  },
  stop: { make: (sandbox) => sandbox.stop(), next: () => ({ state: 'stopped', memory: '' }) },
  resume: {
    make: (sandbox) => sandbox.resume(),
    next: ({ state, generation }) => ({ state: 'running', generation: generation + Number(state === 'stopped') }),
  },
  boot: {
    make: (sandbox) => sandbox.resume({ boot: true }),
    next: ({ generation }) => ({ state: 'running', generation: generation + 1, memory: '' }),
  },
  checkpoint: {
    make: async (sandbox, { value }, model, checkpoints) => {
      const { id, diskOnly } = await sandbox.checkpoint({ diskOnly: value % 4 === 0 })
      checkpoints.unshift({ id, content: { ...contentOf(model), ...(diskOnly && { memory: '' }) } })
      if (checkpoints.length > 3) await platform.catnap.checkpoints.delete(checkpoints.pop().id)
    },
    next: () => ({}),
  },
  rollback: {
    make: (sandbox, { value }, _, checkpoints) => sandbox.rollback(checkpoints[value % checkpoints.length].id),
    next: ({ generation }, { value }, checkpoints) => ({
      ...checkpoints[value % checkpoints.length].content,
      state: 'running',
      generation: generation + 1,
    }),
  },
  fork: {
    make: async (sandbox, { value }) => {
      const [copy] = await sandbox.fork({ standby: value % 2 === 0 })
      await sandbox.delete()
      return { replacedBy: copy }
    },
    next: (_, { value }) => ({ state: value % 2 === 0 ? 'standby' : 'running', generation: 1 }),
  },
  drain: {
    make: async ({ info: { host } }) => {
      if (host === null) return
      await platform.catnap.hosts.drain(host)
      await expect.poll(async () => (await platform.catnap.hosts.get(host)).sandboxes).toBe(0)
      await platform.catnap.hosts.undrain(host)
    },
    next: () => ({}),
  },
}
const OFTEN = ['write', 'write', 'read', 'read', 'standby', 'standby', 'resume', 'resume']
const steps = await fc.sample(
  fc.record({ call: fc.constantFrom(...Object.keys(CALLS), ...OFTEN), value: fc.nat(9999) }),
  {
    numRuns: STEPS,
    unbiased: true,
  },
)

test('invariant 2: any sequence of lifecycle calls leaves the state, files and memory that the model says', async () => {
  let sandbox = await platform.catnap.sandboxes.create({ ...SMALL, idleSeconds: 600 })
  let model = { state: 'running', generation: 1, disk: '', memory: '' }
  const [checkpoints, history] = [[], []]
  for (const step of [{ call: 'checkpoint', value: 1 }, ...steps, { call: 'resume' }, { call: 'read' }]) {
    const { allowed = () => true, make, next } = CALLS[step.call]
    history.push(`${step.call} ${step.value} in ${model.state}`)
    const outcome = await make(sandbox, step, model, checkpoints).catch((error) => ({ error }))
    const trail = history.slice(-8).join('; ')
    expect(outcome?.error?.status ?? outcome?.error, `${trail}: ${outcome?.error}`).toBe(
      allowed(model) ? undefined : 409,
    )
    if (allowed(model)) model = { ...model, ...next(model, step, checkpoints) }
    sandbox = outcome?.replacedBy ?? sandbox
    // After a drain it wakes by itself, a moment later.
    await expect
      .poll(() => sandbox.refresh(), { message: trail })
      .toMatchObject({ state: model.state, generation: model.generation, recovery: null })
  }
  await sandbox.delete()
  for (const { id } of checkpoints) await platform.catnap.checkpoints.delete(id)
  await expect.poll(() => platform.stored()).toEqual([])
  expect(platform.logs().filter(({ level }) => level === 'error')).toEqual([])
}, 2_400_000)
