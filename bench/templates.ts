// What a template saves: each measure stands beside the same work in a sandbox that has to do it itself.
import type { Catnap, Sandbox } from '../sdk/index.ts'
import { type Bench, onPlatform, rest, run, SIZE } from './bench.ts'
import type { Samples } from './samples.ts'

const ROUNDS_PER_CREATE = 10
const PORT = 8000
const SERVER = `exec python3 -m http.server ${PORT}`
const TEMPLATE = { name: 'web', dockerfile: 'FROM catnap/base\nRUN date >/built', start: SERVER, readyPort: PORT }
const INTERPRETER = { ...SIZE, template: 'code-interpreter' }
const IMPORTS = 'import numpy, pandas, matplotlib.pyplot'

async function evaluate(sandbox: Sandbox, cell: string, context?: string): Promise<void> {
  const { error } = await sandbox.code.run(cell, { context })
  if (error) throw new Error(`a cell ended with ${error.name}: ${error.message}`)
}

async function timeServers(samples: Samples, catnap: Catnap): Promise<void> {
  const ways = {
    'create and first request, from a template': { template: TEMPLATE.name },
    'create and first request, with a service': { services: [{ name: 'web', cmd: SERVER, port: PORT }] },
  }
  for (const [name, settings] of Object.entries(ways)) {
    await rest('restore')
    await using _sandbox = await samples.time(name, async () => {
      const sandbox = await catnap.sandboxes.create({ ...SIZE, ...settings })
      if ('services' in settings) await sandbox.services.wait('web')
      await run(sandbox, ['curl', '-fsS', `localhost:${PORT}`])
      return sandbox
    })
  }
}

async function timeCells(samples: Samples, catnap: Catnap): Promise<void> {
  await using sandbox = await catnap.sandboxes.create(INTERPRETER)
  await samples.time('first cell with pandas', () => evaluate(sandbox, IMPORTS))
  await samples.time('later cell', () => evaluate(sandbox, '6 * 7'))
  await samples.time('first cell with pandas, in a new context', () => evaluate(sandbox, IMPORTS, 'new'))
}

export function measureTemplates(bench: Bench): Promise<void> {
  const { samples } = bench.report
  return onPlatform(bench, {}, async ({ catnap }) => {
    for (const name of ['first build', 'build from the cache'])
      await samples.time(name, () => catnap.templates.build({ ...TEMPLATE, ...SIZE }))
    // The first create of each builds its base.
    for (const settings of [SIZE, INTERPRETER]) await (await catnap.sandboxes.create(settings)).delete()
    for (let round = 0; round < bench.rounds; round += ROUNDS_PER_CREATE) {
      await timeServers(samples, catnap)
      await timeCells(samples, catnap)
    }
  })
}
