import fs from 'node:fs'
import net from 'node:net'
import os from 'node:os'
import { z } from 'zod'
import { HostOptions, type HostOptionsInput } from '../../protocol/host-options.ts'
import { parseInput } from '../../protocol/parse.ts'
import { Catnap, hasCode, type Host } from '../../sdk/index.ts'
import { inPackage } from '../paths.ts'
import { type ClientFile, Home } from './home.ts'
import type { WorkerSettings } from './runtime.ts'
import { Service } from './service.ts'

export interface PlatformOptions {
  home: string
  port: number
  listen: string
  hosts: number
  restart: boolean
  leaseSeconds?: number
  queueSeconds?: number
  sweepSeconds?: number
  egressProxy?: string
  previewDomain?: string
  host: Partial<HostOptionsInput>
  onNotice: (message: string) => void
}

function urlOf(listen: string, port: number): string {
  const address = listen === '0.0.0.0' ? '127.0.0.1' : listen === '::' ? '::1' : listen
  return `http://${net.isIPv6(address) ? `[${address}]` : address}:${port}`
}

/** The Worker in workerd and some hostd processes, all on this machine. Disposing of it saves every sandbox. */
export class LocalPlatform implements AsyncDisposable {
  readonly #options: PlatformOptions
  readonly #home: Home
  readonly #worker: Service
  readonly #hosts = new Map<string, Service>()
  #unknownHosts = new Set<string>()
  #port: number
  #isStopping = false

  constructor(options: PlatformOptions) {
    if (!fs.existsSync(inPackage('dist/worker/config.json')))
      throw new Error('catnap is not set up yet. Run `npm run setup`.')
    this.#options = options
    this.#port = options.port
    this.#home = new Home(options.home)
    this.#worker = new Service({
      name: 'the Worker',
      logFile: this.#home.pathOf('logs', 'worker.log'),
      launch: async () => ({
        args: [inPackage('cli/local/worker-process.ts')],
        env: { CATNAP_WORKER: JSON.stringify(this.#workerSettings()) },
      }),
      shouldRestart: () => true,
      onNotice: options.onNotice,
    })
  }

  get #url(): string {
    return urlOf(this.#options.listen, this.#port)
  }

  get #operator(): Catnap {
    return new Catnap({ url: this.#url, operatorKey: this.#home.keys.operatorKey })
  }

  #workerSettings(): WorkerSettings {
    const { listen, leaseSeconds, queueSeconds, sweepSeconds, previewDomain } = this.#options
    const given = Object.entries({
      MASTER_KEY: this.#home.masterKey,
      OPERATOR_KEY: this.#home.keys.operatorKey,
      LEASE_SECONDS: leaseSeconds,
      QUEUE_SECONDS: queueSeconds,
      SWEEP_SECONDS: sweepSeconds,
      PREVIEW_DOMAIN: previewDomain,
      OPEN_RANGES: this.#options.host.allowEgress?.join(),
      FAULT_URL: process.env.CATNAP_FAULT_URL,
    })
    const variables = Object.fromEntries(
      given.flatMap(([name, value]) => (value === undefined ? [] : [[name, String(value)]])),
    )
    return { folder: this.#home.pathOf('worker'), listen, port: this.#port, variables }
  }

  async start(): Promise<{ client: ClientFile; hosts: Host[] }> {
    const names = Array.from({ length: this.#options.hosts }, (_, index) => `local-${index + 1}`)
    this.#port = z.int().parse(await this.#worker.start())
    const client = { url: this.#url, apiKey: await this.#projectKey(), operatorKey: this.#home.keys.operatorKey }
    if (this.#isStopping) throw new Error('The platform was stopped while it started.')
    const known = await Array.fromAsync(this.#operator.hosts.list(), ({ name }) => name)
    this.#unknownHosts = new Set(names).difference(new Set(known))
    await Promise.all(names.map((name) => this.#addHost(name).start()))
    const hosts = (await Array.fromAsync(this.#operator.hosts.list())).filter(({ name }) => names.includes(name))
    this.#home.announce(client)
    return { client, hosts: hosts.toSorted((a, b) => names.indexOf(a.name) - names.indexOf(b.name)) }
  }

  /** The last start's key if it still works, or else a new one for the same project. */
  async #projectKey(): Promise<string> {
    const { projectId, keys } = this.#home
    if (projectId === null) {
      const project = await this.#operator.projects.create({ name: 'default' })
      this.#home.rememberProject(project.id)
      return project.apiKey
    }
    try {
      if (keys.apiKey) await new Catnap({ url: this.#url, apiKey: keys.apiKey }).keys.list().next()
      if (keys.apiKey) return keys.apiKey
    } catch (error) {
      if (!hasCode(error, 'unauthenticated') && !hasCode(error, 'forbidden')) throw error
    }
    return (await this.#operator.projects.createKey(projectId, { name: 'catnap up', role: 'admin' })).apiKey
  }

  #addHost(name: string): Service {
    const { hosts, host, restart, onNotice, egressProxy = '' } = this.#options
    const folder = this.#home.pathOf('hosts', name)
    const share = hosts > 1 ? Math.floor((os.totalmem() * 0.9) / hosts / 2 ** 20) : undefined
    const given = {
      ...host,
      memoryMiB: host.memoryMiB ?? share,
      name,
      folder,
      workerUrl: this.#url,
      guestFiles: inPackage('dist/guest.json'),
    }
    const args = [inPackage('hostd/main.ts'), 'run', JSON.stringify(parseInput(HostOptions, given, 'option'))]
    const service = new Service({
      name,
      logFile: this.#home.pathOf('logs', `${name}.log`),
      launch: async () => ({
        args,
        env: { CATNAP_JOIN_TOKEN: await this.#joinToken(name), CATNAP_EGRESS_PROXY: egressProxy },
      }),
      shouldRestart: () => restart,
      onNotice,
    })
    this.#hosts.set(name, service)
    return service
  }

  /** A host writes its port only once it has joined, and then needs no token. One that was removed joins afresh. */
  async #joinToken(name: string): Promise<string> {
    const { hosts } = this.#operator
    if (this.#unknownHosts.delete(name))
      for (const file of ['port', 'identity.json']) fs.rmSync(this.#home.pathOf('hosts', name, file), { force: true })
    if (fs.existsSync(this.#home.pathOf('hosts', name, 'port'))) return ''
    const host = await hosts
      .add({ name })
      .catch((error: unknown) => (hasCode(error, 'name_taken') ? hosts.renewToken(name) : Promise.reject(error)))
    return host.joinToken
  }

  #hasVmms(name: string): boolean {
    const jails = this.#home.pathOf('hosts', name, 'jails')
    return fs.existsSync(jails) && fs.readdirSync(jails).length > 0
  }

  /** Hosts stop first, so that the Worker still gets their last events. */
  async [Symbol.asyncDispose](): Promise<void> {
    this.#isStopping = true
    using _home = this.#home
    const stops = await Promise.allSettled(
      [...this.#hosts].map(([name, host]) => host.stop({ evenIfDead: this.#hasVmms(name) })),
    )
    stops.push(...(await Promise.allSettled([this.#worker.stop({ evenIfDead: false })])))
    for (const stop of stops) {
      if (stop.status === 'fulfilled') continue
      this.#options.onNotice(String(stop.reason instanceof Error ? stop.reason.message : stop.reason))
      process.exitCode = 1
    }
  }
}
