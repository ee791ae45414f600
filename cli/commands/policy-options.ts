// A network policy from flags and a file.
import fs from 'node:fs'
import { type Command, InvalidArgumentError } from 'commander'
import { parseRange } from '../../protocol/host-names.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { Network, type Rule } from '../../protocol/network.ts'
import { parseInput } from '../../protocol/parse.ts'
import { isPreset, PRESETS } from '../../protocol/presets.ts'
import { readJsonFile } from '../text-files.ts'

export interface PolicyOptions {
  network?: string
  allow?: Rule[]
  deny?: Rule[]
  ask?: Rule[]
  record?: boolean
  replay?: string
}

/** `npm`, `api.example.com`, `*.example.com:443`, `10.0.0.0/8` or `[2001:db8::1]:443`. */
export function parseRule(text: string, action: Rule['action']): Rule {
  const [, where = text, port] = parseRange(text) ? [] : (/^\[?(.+?)\]?:(\d+)$/.exec(text) ?? [])
  const rest = { action, ...(port && { ports: [Number(port)] }) }
  if (isPreset(where)) return { preset: where, ...rest }
  if (parseRange(where)) return { cidr: where, ...rest }
  if (where.includes('/')) throw new InvalidArgumentError('Give a host without a scheme or a path, or a valid range.')
  if (/[.*]/.test(where)) return { host: where, ...rest }
  throw new InvalidArgumentError(`Give a host, a range or one of the presets: ${Object.keys(PRESETS).join(', ')}.`)
}

function adding(action: Rule['action']): (text: string, earlier?: Rule[]) => Rule[] {
  return (text, earlier = []) => [...earlier, parseRule(text, action)]
}

export function withPolicyOptions(target: Command): Command {
  return withRuleOptions(
    target.option(
      '--network <none|open|file>',
      'no network, all of it, or a policy in a JSON file; with --allow, by default none',
    ),
  )
}

export function withRuleOptions(target: Command): Command {
  return target
    .option('--allow <host>', 'allow a host[:port], range or preset; repeatable', adding('allow'))
    .option('--deny <host>', 'deny one, ahead of all other rules; repeatable', adding('deny'))
    .option('--ask <host>', 'hold connections to one until they are approved; repeatable', adding('ask'))
    .option('--record', 'record its HTTP traffic')
    .option('--replay <recording>', 'answer from a recording whatever no other rule takes')
}

function baseOf({ network, allow }: PolicyOptions): Network {
  if (network === undefined) return { default: allow ? 'deny' : 'allow', rules: [] }
  if (network === 'none' || network === 'open') return { default: network === 'none' ? 'deny' : 'allow', rules: [] }
  if (!fs.existsSync(network))
    throw new InvalidArgumentError(`--network takes none, open or a file, and there is no file "${network}".`)
  return readJsonFile(network, 4 * LIMITS.policyBytes, (json) => parseInput(Network, json))
}

function takesAll({ host, ports, methods, path }: Rule): boolean {
  return host === '*' && !ports && !methods && path === undefined
}

/** Undefined if no flag asks for one. With `current`, the flags add to that. */
export function policyOf(options: PolicyOptions, current?: Network): Network | undefined {
  const { network, allow = [], deny = [], ask = [], record, replay } = options
  const hasRules = deny.length + ask.length + allow.length > 0 || replay !== undefined
  if (network === undefined && !hasRules && !record) return undefined
  const base = current ?? baseOf(options)
  // What is allowed goes after the rules that are there, so that it lifts no denial, and before one that would hide it.
  const end = base.rules.findIndex(takesAll)
  const [kept, fallback] = end < 0 ? [base.rules, []] : [base.rules.slice(0, end), base.rules.slice(end)]
  const last: Rule[] =
    replay === undefined ? fallback : [{ host: '*', action: 'replay', recording: replay }, ...fallback.slice(1)]
  return { ...base, ...(record && { record }), rules: [...deny, ...ask, ...kept, ...allow, ...last] }
}
