// The egress proxy, beside a connection that does without it. One curl command is used throughout.
import { execFile } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import https from 'node:https'
import path from 'node:path'
import { promisify } from 'node:util'
import { table } from '../cli/output.ts'
import { createAuthority, issueLeaf } from '../protocol/certificates.ts'
import type { HostOptionsInput } from '../protocol/host-options.ts'
import type { Catnap, NetworkRule, Sandbox } from '../sdk/index.ts'
import type { Samples } from './samples.ts'

const HOST = 'origin.test'
const DOWNLOAD_BYTES = 32 << 20
const REQUESTS = 30

const WAYS = ['direct, on the host', 'passed through', 'opened', 'opened, with a secret'] as const
const MEASURES = { kept: 'request on an open connection', fresh: 'new connection and request', download: 'download' }

function nameOf(way: string, measure: string): string {
  return `${way}: ${measure}`
}

export const HOST_OPTIONS: Partial<HostOptionsInput> = {
  allowEgress: ['127.0.0.1'],
  resolve: [{ name: HOST, address: '127.0.0.1' }],
}

export interface Origin extends Disposable {
  port: number
  authorityFile: string
}

/** An HTTPS server on loopback. hostd trusts it if it is started after this. */
export async function startOrigin(folder: string): Promise<Origin> {
  const authority = await createAuthority('of the benchmark')
  const authorityFile = path.join(folder, 'authority.pem')
  fs.writeFileSync(authorityFile, authority.certificate)
  process.env.NODE_EXTRA_CA_CERTS = authorityFile
  const large = Buffer.alloc(DOWNLOAD_BYTES, 'some text, ')
  const server = https.createServer(await issueLeaf(authority, HOST), ({ url }, response) =>
    response.end(url === '/large' ? large : 'ok'),
  )
  await once(server.listen(0, '127.0.0.1'), 'listening')
  const bound = server.address()
  return {
    port: typeof bound === 'object' && bound ? bound.port : 0,
    authorityFile,
    [Symbol.dispose]: () => server.close(),
  }
}

type Curl = (args: string[]) => Promise<string>

async function timeWay(samples: Samples, way: string, port: number, curl: Curl): Promise<void> {
  const url = `https://${HOST}:${port}`
  const runs = {
    [MEASURES.kept]: [`${url}/[0-${REQUESTS}]`],
    [MEASURES.fresh]: ['--no-sessionid', '-H', 'Connection: close', `${url}/[0-${REQUESTS}]`],
    [MEASURES.download]: [`${url}/{warm,large}`],
  }
  for (const [measure, args] of Object.entries(runs)) {
    const report = await curl([
      '-sS',
      '--noproxy',
      '*',
      '-o',
      '/dev/null',
      '-w',
      '%{http_code} %{time_total}\\n',
      ...args,
    ])
    // The first request of each run also pays for curl's start.
    for (const [status, seconds] of report
      .trim()
      .split('\n')
      .slice(1)
      .map((line) => line.split(' '))) {
      if (status !== '200') throw new Error(`a request ${way} got status ${status}`)
      samples.add(nameOf(way, measure), Number(seconds) * 1000)
    }
  }
}

export async function timeProxy(
  samples: Samples,
  catnap: Catnap,
  sandbox: Sandbox,
  { port, authorityFile }: Origin,
): Promise<void> {
  const [direct, ...proxied] = WAYS
  await timeWay(samples, direct, port, async (args) => {
    const here = ['--cacert', authorityFile, '--resolve', `${HOST}:${port}:127.0.0.1`]
    return (await promisify(execFile)('curl', [...here, ...args])).stdout
  })
  await catnap.secrets.set('key', { value: `sk-${crypto.randomUUID()}`, hosts: [HOST] })
  await sandbox.exec('cat - "$NODE_EXTRA_CA_CERTS" >trusted.pem', { stdin: fs.readFileSync(authorityFile, 'utf8') })
  const variations: Partial<NetworkRule>[] = [
    {},
    { methods: ['GET'] },
    { headers: { Authorization: '{{secret.key}}' } },
  ]
  for (const [index, way] of proxied.entries()) {
    await sandbox.network.set({ default: 'deny', rules: [{ host: HOST, action: 'allow', ...variations[index] }] })
    await timeWay(
      samples,
      way,
      port,
      async (args) => (await sandbox.exec(['curl', '--cacert', 'trusted.pem', ...args])).stdout,
    )
  }
}

export function summarizeProxy(samples: Samples): { ways: object[]; text: string } {
  const median = (way: string, measure: string): number => samples.percentile(nameOf(way, measure), 50)
  const added = (way: string, measure: string): number => median(way, measure) - median(WAYS[0], measure)
  const ways = WAYS.map((way) => ({
    way,
    requestMs: median(way, MEASURES.kept),
    requestAddedMs: added(way, MEASURES.kept),
    connectionMs: median(way, MEASURES.fresh),
    connectionAddedMs: added(way, MEASURES.fresh),
    megabytesPerSecond: DOWNLOAD_BYTES / 1000 / median(way, MEASURES.download),
  }))
  const headings = ['HTTPS, at p50', 'request ms', 'added', 'with a new connection', 'added', 'MB/s']
  const rows = ways.map(({ way, ...figures }) => [way, ...Object.values(figures).map((figure) => figure.toFixed(1))])
  return { ways, text: table([headings, ...rows]) }
}
