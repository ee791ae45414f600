// What a run costs beside a plain command: to begin and end, and for each call that is watched.
import { type Bench, onPlatform, rest, run, SIZE } from './bench.ts'

const ROUNDS_PER_RUN = 10
const NETWORK = { rules: [{ host: 'tool.test', action: 'respond' as const, response: { body: '{}' } }] }

const WORK = {
  '100 programs': 'for n in {1..100}; do /bin/true; done',
  '2,000 reads of a file': 'for n in {1..2000}; do : </etc/passwd; done',
  '500 new files': 'cd "$(mktemp -dp .)"; for n in {1..500}; do : >$n; done',
  '100 requests': 'curl -fsS "tool.test/[1-100]" >/dev/null',
  "Python's start with urllib": 'python3 -c "import urllib.request"',
}

export function measureRuns(bench: Bench): Promise<void> {
  const { samples } = bench.report
  return onPlatform(bench, {}, async ({ catnap }) => {
    const watched = async (cmd: string, sandbox: object): Promise<number> => {
      const { state, stateReason, durationMs } = await catnap.runs.run({ cmd, sandbox })
      if (state !== 'succeeded') throw new Error(`a run was ${state}: ${stateReason}`)
      return durationMs ?? 0
    }
    const fresh = { ...SIZE, sudo: false }
    await using named = await catnap.sandboxes.create({ ...fresh, name: 'named', network: NETWORK, idleSeconds: 600 })
    for (let round = 0; round < bench.rounds; round += ROUNDS_PER_RUN) {
      await rest('restore')
      await samples.time('create, command and delete', async () => {
        await using sandbox = await catnap.sandboxes.create(fresh)
        await run(sandbox, 'true')
      })
      await rest('restore')
      await samples.time('run in a fresh sandbox', () => watched('true', fresh))
      await rest('restore')
      await samples.time('run in a named sandbox', () => watched('true', { name: 'named' }))
      for (const [name, cmd] of Object.entries(WORK)) {
        samples.add(`${name}, as a command`, (await named.exec(cmd)).durationMs)
        samples.add(`${name}, in a run`, await watched(cmd, { name: 'named' }))
      }
    }
  })
}
