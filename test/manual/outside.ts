// Stand-ins on loopback for the hosts that the manual names.
import { generateKeyPairSync } from 'node:crypto'
import { gitServer } from '../e2e/git-server.ts'
import { webServer } from '../e2e/internet.ts'
import { REGISTRY } from '../e2e/registry.ts'

const TOKEN = 'ghp_the-readers-token'
const hasToken = ({ authorization = '' }) => atob(authorization.replace(/^\w+ /, '')).endsWith(`:${TOKEN}`)

export const UNIT_TEST = 'import unittest\nclass Sum(unittest.TestCase):\n    def test(self): assert 1 + 1 == 2\n'

export function appKey() {
  return generateKeyPairSync('rsa', { modulusLength: 2048 }).privateKey.export({ type: 'pkcs1', format: 'pem' })
}

/**
 * Serves port 443. github.com has one repository of these files under every name, and ghcr.io is the tests' registry.
 * Both want the reader's GITHUB_TOKEN. Any other host answers with its name.
 */
export async function outside(reader, files = { 'test_sum.py': UNIT_TEST }) {
  const { url, git, commit } = await gitServer(reader.platform)
  const sha = commit(files)
  git('update-ref', 'refs/pull/7/head', sha)
  const origins = {
    'github.com': (route) => route.replace(/^\/acme\/[^/]+/, url.replace('git.test', '127.0.0.1')),
    'ghcr.io': (route) => REGISTRY.replace('registry.test', 'http://127.0.0.1') + route,
  }
  const serve = async ({ url: route, method, headers, body }, response) => {
    const origin = origins[headers.host]
    if (!origin) return response.end(`This is ${headers.host}.`)
    if (!hasToken(headers)) return response.writeHead(401, { 'www-authenticate': 'Basic realm="test"' }).end()
    const passed = Object.entries(headers).filter(([name]) =>
      /^(accept|git-protocol|content-(type|encoding))$/.test(name),
    )
    const answer = await fetch(origin(route), { method, headers: passed, body: body.length > 0 ? body : undefined })
    response.writeHead(answer.status, Object.fromEntries(answer.headers)).end(await answer.bytes())
  }
  reader.env.GITHUB_TOKEN = TOKEN
  return Object.assign(await webServer(serve, { port: 443 }), { gitUrl: url, sha })
}

export function storeGitHubToken({ catnap }) {
  return catnap.secrets.set('github', { value: TOKEN, hosts: ['github.com'] })
}
