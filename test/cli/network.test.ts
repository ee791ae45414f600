import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { parseRule, policyOf } from '../../cli/commands/policy-options.ts'
import { parseMapping } from '../../cli/forward.ts'

const port = fc.integer({ min: 1, max: 65_535 })

test('a rule on the command line is a preset, a range or a host, with or without a port', async () => {
  await fc.assert(
    fc.property(fc.domain(), fc.ipV6(), port, (host, address, number) => {
      const ports = [number]
      expect(
        [host, `${host}:${number}`, address, `[${address}]:${number}`, `github:${number}`].map((text) =>
          parseRule(text, 'ask'),
        ),
      ).toEqual(
        [{ host }, { host, ports }, { cidr: address }, { cidr: address, ports }, { preset: 'github', ports }].map(
          (rule) => ({ ...rule, action: 'ask' }),
        ),
      )
    }),
  )
  expect(() => parseRule('nmp', 'allow')).toThrow(/presets: npm/)
})

test('--allow closes the rest of the network, and --deny comes first', () => {
  const [allow, deny] = [[parseRule('npm', 'allow')], [parseRule('a.test', 'deny')]]
  expect([{}, { deny }, { allow, deny }].map((flags) => policyOf(flags))).toEqual([
    undefined,
    { default: 'allow', rules: deny },
    { default: 'deny', rules: [...deny, ...allow] },
  ])
})

test('an added --allow lifts no denial, and is not hidden by a rule for everything', () => {
  const [allow, deny] = [[parseRule('*.test', 'allow')], [parseRule('a.test', 'deny')]]
  const replaying = (recording) => ({ host: '*', action: 'replay', recording })
  const range = parseRule('10.0.0.0/8', 'deny')
  const current = { default: 'deny', rules: [...deny, replaying('old'), range] }
  expect(policyOf({ allow }, current).rules).toEqual([...deny, ...allow, replaying('old'), range])
  expect(policyOf({ replay: 'new' }, current).rules).toEqual([...deny, replaying('new'), range])
})

test('a mistaken flag is told what it takes', () => {
  expect(() => policyOf({ network: 'deny' })).toThrow(/none, open or a file/)
  expect(() => parseRule('https://a.test', 'allow')).toThrow(/without a scheme/)
})

test('a forward is one port or two', async () => {
  await fc.assert(
    fc.property(port, port, (localPort, remote) => {
      expect(parseMapping(`${localPort}:${remote}`)).toEqual({ localPort, port: remote })
      expect(parseMapping(String(remote))).toEqual({ localPort: remote, port: remote })
    }),
  )
  for (const text of ['0', '70000:80', '80:', 'http']) expect(() => parseMapping(text)).toThrow(/Give a port/)
})
