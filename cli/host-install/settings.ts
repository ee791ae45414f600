// What the operator's flags, and an earlier installation, say about a host.
import fs from 'node:fs'
import path from 'node:path'
import { z } from 'zod'
import { messageOf } from '../../protocol/errors.ts'
import { parseAddress } from '../../protocol/host-names.ts'
import { HostConfig, type HostOptionsInput } from '../../protocol/host-options.ts'
import { parseInput, parseJson } from '../../protocol/parse.ts'
import { PATHS, PORTS, type Target } from './layout.ts'
import { quotePath } from './units.ts'

const MAX_FILE_BYTES = 1 << 20
const Stored = z.record(z.string(), z.unknown())
/** The options as they were given, without the defaults that a later release may change. */
export type Stored = z.infer<typeof Stored>

export interface SettingFlags extends Partial<
  Pick<HostOptionsInput, 'name' | 'workerUrl' | 'url' | 'folder' | 'port'>
> {
  allowEmulation?: boolean
  options?: string
}

/** `-` is standard input. */
function readSmall(file: string): Buffer {
  const descriptor = file === '-' ? 0 : fs.openSync(file, 'r')
  const bytes = Buffer.alloc(MAX_FILE_BYTES + 1)
  for (let length = 0; length < bytes.length;) {
    const count = fs.readSync(descriptor, bytes, length, bytes.length - length, null)
    if (count === 0) return bytes.subarray(0, length)
    length += count
  }
  throw new Error(`${file} has more than ${MAX_FILE_BYTES} bytes.`)
}

function readOptions(file: string): Stored {
  try {
    return parseInput(Stored, parseJson(readSmall(file)))
  } catch (cause) {
    throw new Error(`${file} must hold hostd's options as a JSON object: ${messageOf(cause)}`, { cause })
  }
}

export function readStored(target: Target): Stored | null {
  return fs.existsSync(target.at(PATHS.config)) ? readOptions(target.at(PATHS.config)) : null
}

function requireReachable({ workerUrl, url = '' }: HostConfig): void {
  for (const each of [workerUrl, url])
    if (!/^https?:\/\/[^@]*$/.test(each))
      throw new Error('A URL must start with https:// or http://, and have no user.')
  const [worker, own] = [new URL(workerUrl), new URL(url)]
  // A Worker without TLS is a local one, to which Cloudflare's rules do not apply.
  if (worker.protocol === 'http:') return
  if (parseAddress(own.hostname.replaceAll(/^\[|\]$/g, '')))
    throw new Error('A Worker on Cloudflare cannot call an IP address. Give --url a name.')
  if (own.protocol !== 'https:') throw new Error("--url must start with https://, since sandboxes' data travels there.")
}

export function toConfig(stored: Stored): HostConfig {
  const config = parseInput(HostConfig, stored, 'option')
  if (config.monitorPort === null || config.port === 0 || config.port === config.monitorPort)
    throw new Error('An installed host needs a port and a monitorPort, which must differ.')
  quotePath(config.folder)
  requireReachable(config)
  return config
}

/** Flags come first, then the file of options, then what is installed. */
export function mergeSettings(installed: Stored | null, flags: SettingFlags): Stored {
  const { name, workerUrl, url, folder, port, allowEmulation } = flags
  const given = Object.entries({ name, workerUrl, url, port, folder: folder && path.resolve(folder) })
  const merged: Stored = {
    format: 1,
    folder: PATHS.state,
    guestFiles: `${PATHS.current}/guest.json`,
    port: PORTS.hostd,
    monitorPort: PORTS.monitor,
    cgroup: PATHS.cgroup,
    ...installed,
    // Emulation is never carried over: it is asked for each time.
    accelerator: allowEmulation ? (installed?.accelerator === 'tcg' ? 'tcg' : 'auto') : 'kvm',
    ...(flags.options && readOptions(flags.options)),
    ...Object.fromEntries(given.filter(([, value]) => value !== undefined)),
  }
  const needed = Object.entries({ '--name': merged.name, '--worker-url': merged.workerUrl, '--url': merged.url })
  const missing = needed.filter(([, value]) => !value).map(([flag]) => flag)
  if (missing.length > 0) throw new Error(`Give ${missing.join(', ')}.`)
  if (merged.accelerator !== 'kvm' && !allowEmulation)
    throw new Error('Any accelerator but kvm may emulate, which is no security boundary, and needs --allow-emulation.')
  if (installed && installed.folder !== merged.folder)
    throw new Error(`This host's sandboxes are in ${String(installed.folder)}. To move, drain it and uninstall first.`)
  return merged
}

/** From a file or a variable, since anyone can read a command line. Its form needs no quoting in systemd's files. */
export function readToken(file: string | undefined, variable: string): string | null {
  const token = (file === undefined ? process.env[variable] : readSmall(file).toString())?.trim()
  if (!token && file === undefined) return null
  if (!token || !/^[\w+/=.-]{16,4096}$/.test(token))
    throw new Error(`${file ?? variable} must hold the token and nothing else.`)
  return token
}

export function findCloudflared(target: Target, given: string | undefined): string {
  const onPath = target.isThisMachine ? (process.env.PATH ?? '').split(':').filter((each) => path.isAbsolute(each)) : []
  const usual = ['/usr/local/bin', '/usr/bin', ...onPath].map((folder) => path.join(folder, 'cloudflared'))
  const candidates = given ? [path.resolve(given)] : usual
  const found = candidates.find((file) => fs.statSync(target.at(file), { throwIfNoEntry: false })?.isFile())
  if (found) return found
  throw new Error(
    `cloudflared is not ${given ? `at ${given}` : 'installed'}, and catnap does not install it. Get it from ` +
      'https://pkg.cloudflare.com, name it with --cloudflared, or give --no-tunnel if the Worker has another way in.',
  )
}
