// Points E2B's own packages at a platform, by the variables that `catnap env` prints.
import { once } from 'node:events'
import http from 'node:http'
import { text } from 'node:stream/consumers'
import { Sandbox } from 'e2b'
import { beforeAll, expect, onTestFinished } from 'vitest'
import { cliEnvironment, runProgram } from './clients.ts'
import { CATNAP } from './platform.ts'

export const named = (name, message = /./) => ({ name, message: expect.stringMatching(message) })
export const outputOf = async (sandbox, cmd, options) => (await sandbox.commands.run(cmd, options)).stdout
export const stateOf = (sandbox) => async () => (await sandbox.getInfo()).state
export const idsOf = async (options) => (await Sandbox.list(options).nextItems()).map(({ sandboxId }) => sandboxId)

export function useE2b(platform) {
  beforeAll(async () => {
    const { stdout } = await runProgram(CATNAP, ['env', '--e2b', '--json'], { env: cliEnvironment(platform) })
    Object.assign(process.env, JSON.parse(stdout))
  })
  const owning = (sandbox) => (onTestFinished(() => sandbox.kill()), sandbox)
  const ours = ({ sandboxId }) => platform.catnap.sandboxes.get(sandboxId)
  return {
    owning,
    visit: async (host, route = '/', headers = {}) => {
      const [response] = await once(
        http.get(new URL(route, platform.url), { headers: { ...headers, host } }),
        'response',
      )
      return { status: response.statusCode, body: await text(response) }
    },
    ours,
    create: async (options) => owning(await Sandbox.create('base', options)),
    sleep: async (sandbox, tier = 'disk') => {
      expect(await (await ours(sandbox)).standby({ tier })).toMatchObject({ state: 'standby', tier })
    },
  }
}
