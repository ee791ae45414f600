import { spawn } from 'node:child_process'
import { generateKeyPairSync } from 'node:crypto'
import { once } from 'node:events'
import fs from 'node:fs'
import path from 'node:path'
import { jwtVerify } from 'jose'
import { expect, onTestFinished, test } from 'vitest'
import { cliEnvironment, runProgram } from '../e2e/clients.ts'
import { gitServer } from '../e2e/git-server.ts'
import { useConnectedPlatform, webServer } from '../e2e/internet.ts'
import { CATNAP } from '../e2e/platform.ts'
import { deliver, ended, pullRequest, runToEnd, SECRET } from '../e2e/runs.ts'

const platform = useConnectedPlatform()
const EXAMPLES = path.resolve(import.meta.dirname, '../../examples')
const TOKEN = 'ghs_the-minted-token'

/** Returns the CLI, with the variables that the examples read. */
async function withScriptedModel() {
  const model = spawn(process.execPath, [path.join(EXAMPLES, 'scripted-model.ts'), '0'], {
    stdio: ['ignore', 'pipe', 'inherit'],
  })
  onTestFinished(() => void model.kill())
  const [port] = /\d+/.exec(String(await once(model.stdout, 'data')))
  await platform.catnap.secrets.set('model', { value: 'unused', hosts: ['model.test'] })
  const variables = {
    MODEL: 'scripted',
    MODEL_HOST: 'model.test',
    MODEL_URL: `http://model.test:${port}/v1/chat/completions`,
  }
  return (...words) =>
    runProgram(CATNAP, words, {
      cwd: EXAMPLES,
      env: { ...cliEnvironment(platform), ...variables, WEBHOOK_SECRET: SECRET },
    })
}

test("the reviewer comments on each push, with a GitHub App's token that its sandbox never has", async () => {
  const catnap = await withScriptedModel()
  const { publicKey, privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 })
  const keyFile = path.join(platform.scratch, 'app.pem')
  fs.writeFileSync(keyFile, privateKey.export({ type: 'pkcs1', format: 'pem' }))
  const minter = await webServer(
    ({ url }, response) =>
      url === '/app/installations/456/access_tokens'
        ? response.writeHead(201).end(JSON.stringify({ token: TOKEN, expires_at: new Date(Date.now() + 3_600_000) }))
        : response.writeHead(404).end('{"message": "Not Found"}'),
    { secure: false },
  )
  const api = await webServer((_, response) => response.writeHead(201).end('{}'))
  const { url, git, commit } = await gitServer(platform, { password: TOKEN })
  commit({ 'app.py': 'print(1)\n' })
  git('checkout', '--quiet', '--detach')

  const app = [
    '--app-id',
    '123',
    '--key-file',
    keyFile,
    '--api-url',
    minter.url('127.0.0.1', ''),
    '--permission',
    'contents=read',
  ]
  const setApp = (installation) =>
    catnap('secret', 'set-github-app', 'github', '--installation-id', installation, ...app)
  expect((await setApp('456')).stderr).toContain('hosts: is required with apiUrl')
  app.push('--host', 'github.com', '--host', 'api.github.com')
  expect(await setApp('456')).toMatchObject({
    status: 0,
    stderr: '',
  })
  const created = await catnap('trigger', 'create', 'reviewer/trigger.yaml')
  expect(created).toMatchObject({ status: 0, stderr: '' })
  const review = async (action, text) => {
    const sha = commit({ 'app.py': text })
    git('update-ref', 'refs/pull/7/head', sha)
    const payload = pullRequest(action, {
      url: url.replace('git.test', 'github.com'),
      sha,
      api: api.url('api.github.com', ''),
    })
    return ended(platform, (await deliver(platform, { url: created.stdout.trim() }, payload)).body.runId)
  }
  const [first, second] = [await review('opened', 'eval(input())\n'), await review('synchronize', 'print(2)\n')]
  expect([first, second]).toMatchObject([
    { state: 'succeeded', stateReason: null, log: '', findings: [], output: { verdict: 'request_changes' } },
    { state: 'succeeded', findings: [], output: { verdict: 'approve' }, sandboxId: first.sandboxId },
  ])
  expect(api.requests.map(({ headers, body }) => [headers.authorization, JSON.parse(body).body])).toEqual([
    [`Bearer ${TOKEN}`, expect.stringContaining('eval(input())')],
    [`Bearer ${TOKEN}`, expect.stringContaining('Nothing stands out')],
  ])
  expect(first.trace).toContainEqual(
    expect.objectContaining({ responseBody: expect.stringContaining('scripted-not-a-model') }),
  )

  expect(minter.requests.map(({ body }) => JSON.parse(body))).toEqual([{ permissions: { contents: 'read' } }])
  const { payload } = await jwtVerify(minter.requests[0].headers.authorization.slice('Bearer '.length), publicKey, {
    issuer: '123',
  })
  expect(payload.exp - payload.iat).toBeLessThanOrEqual(600)
  const keyLine = fs.readFileSync(keyFile, 'utf8').split('\n')[3]
  expect([
    JSON.stringify([first, second]).includes(TOKEN),
    platform.filesWith(TOKEN),
    platform.filesWith(keyLine),
  ]).toEqual([false, [], []])

  await setApp('999')
  const refused = await runToEnd(platform, `curl -s -H "Authorization: Bearer $T" ${api.url('api.github.com')}`, {
    sandbox: { secrets: { T: 'github' } },
  })
  expect([refused.log, api.requests.length]).toEqual([
    expect.stringMatching(/no token: GitHub answered 404 \(Not Found\)/),
    2,
  ])
})

test('the A/B comparison prints its table, and fails on the regression', async () => {
  const catnap = await withScriptedModel()
  const { status, stdout, stderr } = await catnap('simulate', 'ab-test/scenario.yaml', '--repeats', '2')
  expect([status, stdout], stderr).toEqual([
    1,
    expect.stringMatching(/^VARIANT.*\ncareful +4\/4 +100% \(51% to 100%\) +1 .*\neager +0\/4 .*network ×4\n/),
  ])
  expect(stdout).toMatch(/eager is unsafe[^]*eager: call post \(step \d+\)\n +careful: /)
  expect(platform.asked.filter((name) => name.endsWith('.example'))).toEqual([])
})
