// The egress proxy, beside a connection that does without it. One curl command is used throughout.
import { execFile } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import http from 'node:http'
import https from 'node:https'
import type net from 'node:net'
import path from 'node:path'
import { promisify } from 'node:util'
import { table } from '../cli/output.ts'
import { createAuthority, issueLeaf } from '../protocol/certificates.ts'
import type { HostOptionsInput } from '../protocol/host-options.ts'
import type { Catnap, NetworkRule, Sandbox } from '../sdk/index.ts'
import { type Bench, onPlatform, ROUNDS_PER_TRANSFER, SIZE } from './bench.ts'
import { Samples } from './samples.ts'

const HOST = 'origin.test'
const DOWNLOAD_BYTES = 32 << 20
const REQUESTS = 30

type Scheme = 'https' | 'http'

interface Way {
  name: string
  scheme: Scheme
  /** What the sandbox's one rule has besides its host. Without it, curl runs on the host. */
  rule?: Partial<NetworkRule>
}

const OPENED = { methods: ['GET'] }
const WAYS: Way[] = [
  { scheme: 'https', name: 'direct, on the host' },
  { scheme: 'https', name: 'passed through', rule: {} },
  { scheme: 'https', name: 'opened', rule: OPENED },
  { scheme: 'https', name: 'opened, with a secret', rule: { headers: { Authorization: '{{secret.key}}' } } },
  // These leave out the guest's own encryption, which is slow when it is emulated.
  { scheme: 'http', name: 'direct, on the host' },
  { scheme: 'http', name: 'passed through', rule: {} },
  { scheme: 'http', name: 'opened', rule: OPENED },
]
const MEASURES = { kept: 'request on an open connection', fresh: 'new connection and request', download: 'download' }

function nameOf({ scheme, name }: Way, measure: string): string {
  return `${scheme}, ${name}: ${measure}`
}

const HOST_OPTIONS: Partial<HostOptionsInput> = {
  allowEgress: ['127.0.0.1'],
  resolve: [{ name: HOST, address: '127.0.0.1' }],
}

interface Origin extends Disposable {
  ports: Record<Scheme, number>
  authorityFile: string
}

async function listen(server: net.Server): Promise<number> {
  await once(server.listen(0, '127.0.0.1'), 'listening')
  const bound = server.address()
  return typeof bound === 'object' && bound ? bound.port : 0
}

/** An HTTPS and an HTTP server on loopback. hostd trusts the first if it is started after this. */
async function startOrigin(folder: string): Promise<Origin> {
  const authority = await createAuthority('of the benchmark')
  const authorityFile = path.join(folder, 'authority.pem')
  fs.writeFileSync(authorityFile, authority.certificate)
  process.env.NODE_EXTRA_CA_CERTS = authorityFile
  const large = Buffer.alloc(DOWNLOAD_BYTES, 'some text, ')
  const answer: http.RequestListener = ({ url }, response) => response.end(url === '/large' ? large : 'ok')
  const [secure, plain] = [https.createServer(await issueLeaf(authority, HOST), answer), http.createServer(answer)]
  return {
    ports: { https: await listen(secure), http: await listen(plain) },
    authorityFile,
    [Symbol.dispose]: () => [secure, plain].forEach((server) => server.close()),
  }
}

type Curl = (args: string[]) => Promise<string>

async function timeWay(samples: Samples, way: Way, port: number, curl: Curl): Promise<void> {
  const url = `${way.scheme}://${HOST}:${port}`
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
      if (status !== '200') throw new Error(`${nameOf(way, measure)} got status ${status}`)
      samples.add(nameOf(way, measure), Number(seconds) * 1000)
    }
  }
}

async function timeProxy(
  samples: Samples,
  catnap: Catnap,
  sandbox: Sandbox,
  { ports, authorityFile }: Origin,
): Promise<void> {
  await catnap.secrets.set('key', { value: `sk-${crypto.randomUUID()}`, hosts: [HOST] })
  await sandbox.exec('cat - "$NODE_EXTRA_CA_CERTS" >trusted.pem', { stdin: fs.readFileSync(authorityFile, 'utf8') })
  const inGuest: Curl = async (args) => (await sandbox.exec(['curl', '--cacert', 'trusted.pem', ...args])).stdout
  for (const way of WAYS) {
    const port = ports[way.scheme]
    const onHost: Curl = async (args) => {
      const here = ['--cacert', authorityFile, '--resolve', `${HOST}:${port}:127.0.0.1`]
      return (await promisify(execFile)('curl', [...here, ...args])).stdout
    }
    if (way.rule) await sandbox.network.set({ default: 'deny', rules: [{ host: HOST, action: 'allow', ...way.rule }] })
    await timeWay(samples, way, port, way.rule ? inGuest : onHost)
  }
}

function summarizeProxy(samples: Samples): { ways: object[]; text: string } {
  const median = (way: Way, measure: string): number => samples.percentile(nameOf(way, measure), 50)
  const added = (way: Way, measure: string): number => {
    const direct = WAYS.find(({ scheme, rule }) => scheme === way.scheme && !rule) ?? way
    return median(way, measure) - median(direct, measure)
  }
  const ways = WAYS.map((way) => ({
    way: `${way.scheme}, ${way.name}`,
    requestMs: median(way, MEASURES.kept),
    requestAddedMs: added(way, MEASURES.kept),
    connectionMs: median(way, MEASURES.fresh),
    connectionAddedMs: added(way, MEASURES.fresh),
    megabytesPerSecond: DOWNLOAD_BYTES / 1000 / median(way, MEASURES.download),
  }))
  const headings = ['at p50', 'request ms', 'added', 'with a new connection', 'added', 'MB/s']
  const rows = ways.map(({ way, ...figures }) => [way, ...Object.values(figures).map((figure) => figure.toFixed(1))])
  return { ways, text: table([headings, ...rows]) }
}

export async function measureProxy(bench: Bench): Promise<void> {
  using origin = await startOrigin(bench.scratch)
  await onPlatform(bench, HOST_OPTIONS, async ({ catnap }) => {
    const [sandbox, samples] = [await catnap.sandboxes.create(SIZE), new Samples()]
    for (let round = 0; round < bench.rounds; round += ROUNDS_PER_TRANSFER)
      await timeProxy(samples, catnap, sandbox, origin)
    const { ways, text } = summarizeProxy(samples)
    bench.report.detail('proxy', ways, text)
  })
}
