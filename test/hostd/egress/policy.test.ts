import net from 'node:net'
import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { ClosedRanges } from '../../../hostd/egress/closed-ranges.ts'
import { matchesGlob } from '../../../hostd/egress/paths.ts'
import { Policy } from '../../../hostd/egress/policy.ts'
import { inRange, parseAddress, parseRange } from '../../../protocol/host-names.ts'
import { Network } from '../../../protocol/network.ts'

const policyOf = (network) => new Policy(Network.parse(network))
const optional = (...values) => fc.constantFrom(undefined, ...values)
const rule = fc.record({
  host: fc.constantFrom('*', 'a.test', '*.a.test', 'b.test'),
  ports: optional([80], [80, 443]),
  methods: optional(['GET']),
  path: optional('/x/*'),
  action: fc.constantFrom('allow', 'deny', 'ask'),
})
const network = fc.record({ default: fc.constantFrom('allow', 'deny'), rules: fc.array(rule, { maxLength: 6 }) })
const target = fc.record({
  host: fc.constantFrom('a.test', 'c.a.test', 'ba.test', 'b.test'),
  port: fc.constantFrom(80, 443, 22),
})
const request = fc.record({ method: fc.constantFrom('GET', 'POST'), path: fc.constantFrom('/x/1', '/y') })

test('the first rule that fits a request decides it', async () => {
  await fc.assert(
    fc.property(network, target, request, (given, { host, port }, { method, path }) => {
      const index = given.rules.findIndex(
        (each) =>
          [host, '*', host === 'c.a.test' && '*.a.test'].includes(each.host) &&
          (each.ports ?? [port]).includes(port) &&
          (each.methods ?? [method]).includes(method) &&
          (!each.path || path === '/x/1'),
      )
      expect(policyOf(given).forRequest({ host, port }, { method, path })).toMatchObject(
        index < 0
          ? { label: 'default', action: given.default }
          : { label: `rules[${index}]`, action: given.rules[index].action },
      )
    }),
    { numRuns: 2000 },
  )
})

test('bytes pass unread only where every request would, and a connection stays shut only where none differs', async () => {
  await fc.assert(
    fc.property(network, target, request, (given, where, line) => {
      const policy = policyOf(given)
      const [bytes, read] = [policy.forBytes(where).action, policy.forRequest(where, line).action]
      expect(bytes !== 'allow' || read === 'allow').toBe(true)
      expect(policy.opens(where, { isWanted: false }) || bytes === read).toBe(true)
    }),
    { numRuns: 2000 },
  )
})

test('a denied range wins wherever it stands', async () => {
  await fc.assert(
    fc.property(network, fc.nat(6), request, (given, position, line) => {
      const policy = policyOf({
        ...given,
        rules: given.rules.toSpliced(position, 0, { cidr: '8.8.0.0/16', action: 'deny' }),
      })
      expect(policy.forRequest({ host: '8.8.4.4', port: 80 }, line).action).toBe('deny')
      expect(policy.deniedRange(parseAddress('::ffff:8.8.8.8'), 1)).toBeDefined()
    }),
  )
})

test('no spelling of a path gets round a denial, or out of an allowance', async () => {
  const policy = policyOf({
    default: 'deny',
    rules: [
      { host: '*', path: '/pub/admin', action: 'deny' },
      { host: '*', path: '/pub/*', action: 'allow' },
    ],
  })
  const slash = fc.constantFrom('/', '//', '/./', '/x/../', '/%2e/', '%2f', '%5C', '/x/%2E%2E/', ';a=b/', '%252f')
  const verdict = (path) => policy.forRequest({ host: 'a.test', port: 80 }, { method: 'GET', path }).action
  await fc.assert(
    fc.property(
      slash,
      fc.constantFrom('admin', 'Admin', '%61dmin'),
      fc.constantFrom('', '/', '/x', ';y'),
      fc.constantFrom('..', '%2e%2e', '.%2E', '..;'),
      (gap, name, end, up) => {
        expect(verdict(`/pub${gap}${name}${end}`)).toBe('deny')
        expect(verdict(`/pub/${up}${gap}private`)).toBe('deny')
      },
    ),
    { numRuns: 1000 },
  )
  expect(['/pub/', '/pub/a%2Fb', '/pub/administrator', '/pub/100%25'].map(verdict)).toEqual(Array(4).fill('allow'))
})

test('a glob matches as its regular expression does', async () => {
  const text = (...units) => fc.string({ unit: fc.constantFrom(...units), maxLength: 8 })
  await fc.assert(
    fc.property(text('a', 'b', '*'), text('a', 'b'), (pattern, path) => {
      expect(matchesGlob(pattern, path)).toBe(new RegExp(`^${pattern.replaceAll('*', '.*')}$`).test(path))
    }),
    { numRuns: 5000 },
  )
})

test("a range holds the addresses that Node's own list says it does", async () => {
  await fc.assert(
    fc.property(fc.ipV4(), fc.nat(32), fc.ipV4(), fc.boolean(), (first, bits, address, isMapped) => {
      const list = new net.BlockList()
      list.addSubnet(first, bits)
      const range = parseRange(isMapped ? `::ffff:${first}/${bits + 96}` : `${first}/${bits}`)
      expect([inRange(parseAddress(address), range), inRange(parseAddress(first), range)]).toEqual([
        list.check(address),
        true,
      ])
    }),
  )
})

test('a host is stored in one spelling, and any text gets a policy or a refusal', async () => {
  const hostOf = (host) => Network.safeParse({ rules: [{ host, action: 'allow' }] }).data?.rules[0].host
  expect(
    ['API.Example.com.', '*.Bücher.de', '[2001:DB8:0::1]', 'a.test:80', 'a.*.test', '1.2.3', ''].map(hostOf),
  ).toEqual(['api.example.com', '*.xn--bcher-kva.de', '2001:db8::1', ...Array(4).fill(undefined)])
  await fc.assert(
    fc.property(fc.oneof(fc.string({ unit: 'binary' }), fc.domain(), fc.ipV6()), (text) => {
      const host = hostOf(text)
      expect(host && hostOf(host)).toBe(host)
    }),
  )
})

test('all but the public internet is closed, in any notation, unless the operator opens it', () => {
  const ranges = new ClosedRanges(['10.1.0.0/16'])
  const closed =
    `0.0.0.0 127.0.0.1 10.0.0.1 172.16.0.1 192.168.0.1 169.254.0.1 100.64.0.1 198.18.0.2 224.0.0.1 255.255.255.255
    :: ::1 ::ffff:10.0.0.1 ::ffff:7f00:1 64:ff9b::a00:1 2002:a00:1:: fe80::1 fd00::1 fec0::1 ff02::1 ::7f00:1`.split(
      /\s+/,
    )
  const open = ['10.1.2.3', '1.1.1.1', '2606:4700::1']
  expect([...closed, ...open].filter((text) => ranges.isClosed(parseAddress(text)))).toEqual(closed)
})
