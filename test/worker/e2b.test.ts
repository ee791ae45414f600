import * as fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { Policy } from '../../hostd/egress/policy.ts'
import { fromE2bKey, toE2bKey } from '../../protocol/e2b.ts'
import { Labels } from '../../protocol/fields.ts'
import { inRange, parseAddress, parseRange } from '../../protocol/host-names.ts'
import { Network } from '../../protocol/network.ts'
import { parseMetadataFilter, toLabels, toMetadata } from '../../worker/e2b/api/metadata.ts'
import { Egress, toPolicy } from '../../worker/e2b/api/network.ts'
import { partsOf } from '../../worker/e2b/sandbox/multipart.ts'
import { bodyOf, inPieces, pieceSizes } from '../protocol/pieces.ts'

test("a key has a spelling that E2B's clients take, and any other text is left as it is", async () => {
  await fc.assert(
    fc.property(fc.stringMatching(/^catnap_[a-z2-7]{40}$/), (key) => {
      expect(toE2bKey(key)).toMatch(/^e2b_[0-9a-f]+$/)
      expect([fromE2bKey(toE2bKey(key)), fromE2bKey(key)]).toEqual([key, key])
    }),
  )
  for (const odd of ['e2b_', 'e2b_0a0d', 'e2b_616', 'e2b_xyz']) expect(fromE2bKey(odd)).toBe(odd)
})

describe('metadata', () => {
  const key = fc.oneof(
    fc.string({ unit: 'binary', maxLength: 20 }),
    fc.string().map((text) => `e2b/${text}`),
    fc.stringMatching(/^[a-z]{1,9}$/),
  )
  const metadata = fc.dictionary(key, fc.string({ unit: 'binary' }), { maxKeys: 5 })

  test('come back from their labels, and from a filter, as they were', async () => {
    await fc.assert(
      fc.property(metadata, (given) => {
        expect(toMetadata(Labels.parse(toLabels(given)))).toEqual(given)
        const filter = new URLSearchParams(Object.entries(given).map((pair) => pair.map(encodeURIComponent)))
        expect(parseMetadataFilter(String(filter))).toEqual(given)
      }),
    )
  })

  test('keep a plain key as the label, and refuse one that is too long', () => {
    expect(toLabels({ userId: '7' })).toEqual({ userId: '7' })
    expect(toMetadata({ 'e2b/x': '1', 'e2b/YQ': '2' })).toEqual({ 'e2b/x': '1', 'e2b/YQ': '2' })
    expect(() => toLabels({ ['a '.repeat(50)]: '' })).toThrow(/93 bytes/)
  })
})

describe('network settings', () => {
  const policyOf = (settings, hasInternet) => new Policy(Network.parse(toPolicy(Egress.parse(settings), hasInternet)))
  const address = fc.nat(255).map((last) => `203.0.113.${last}`)
  const range = fc.oneof(
    fc.constant('0.0.0.0/0'),
    address,
    fc.tuple(address, fc.integer({ min: 20, max: 32 })).map((pair) => pair.join('/')),
  )
  const ranges = fc.array(range, { maxLength: 4 })

  test('an address is allowed if allowOut has it, and else unless denyOut has it', async () => {
    await fc.assert(
      fc.property(ranges, ranges, fc.boolean(), address, (allowOut, denyOut, hasInternet, host) => {
        const isIn = (list) => list.some((text) => inRange(parseAddress(host), parseRange(text)))
        const { action } = policyOf({ allowOut, denyOut }, hasInternet).forBytes({ host, port: 80 })
        expect(action === 'allow').toBe(isIn(allowOut) || (hasInternet && !isIn(denyOut)))
      }),
      { numRuns: 1000 },
    )
  })

  test('a transform reaches the names that it covers, and opens none', async () => {
    const name = fc.constantFrom('a.test', 'x.a.test', 'y.x.a.test', 'b.test')
    const pattern = fc.oneof(
      name,
      name.map((text) => `*.${text}`),
    )
    const covers = (text, host) => (text.startsWith('*') ? host.endsWith(text.slice(1)) : text === host)
    await fc.assert(
      fc.property(fc.array(pattern, { maxLength: 3 }), pattern, name, (allowOut, transformed, host) => {
        const rules = { [transformed]: [{ transform: { headers: { 'X-Key': 'k' } } }] }
        const { action, rule } = policyOf({ allowOut, denyOut: ['0.0.0.0/0'], rules }).forBytes({ host, port: 443 })
        const isAllowed = allowOut.some((text) => covers(text, host))
        expect([action === 'allow', Boolean(rule?.headers)]).toEqual([
          isAllowed,
          isAllowed && covers(transformed, host),
        ])
      }),
      { numRuns: 1000 },
    )
  })

  test('a name that would confine nothing is refused', () => {
    expect(() => policyOf({ allowOut: ['a.test'] })).toThrow(/0\.0\.0\.0\/0 in denyOut/)
  })
})

describe('a form', () => {
  const content = fc
    .array(fc.constantFrom('\r\n', '--', '-', '\r', 'a', '\0', '\r\n--'))
    .map((pieces) => pieces.join(''))
  const name = fc
    .array(fc.constantFrom('a', '/', ' ', 'é', '猫', '😀', '"', ';', '%', '\n', '=', "'"), { minLength: 1 })
    .map((pieces) => pieces.join(''))
  const files = fc.array(fc.tuple(name, content), { minLength: 1, maxLength: 4 })

  async function encode(given) {
    const form = new FormData()
    for (const [filename, text] of given) form.append('file', new Blob([text]), filename)
    const response = new Response(form)
    return { type: response.headers.get('Content-Type'), bytes: await response.bytes() }
  }

  async function read(type, pieces, whole = []) {
    for await (const part of partsOf(type, bodyOf(pieces)))
      whole.push([part.filename, String(Buffer.concat(await Array.fromAsync(part.content)))])
    return whole
  }

  test('gives its files and their names, in whatever pieces it comes', async () => {
    await fc.assert(
      fc.asyncProperty(files, pieceSizes, async (given, sizes) => {
        const { type, bytes } = await encode(given)
        expect(await read(type, inPieces(bytes, sizes))).toEqual(given)
      }),
      { numRuns: 400 },
    )
  })

  test('that is cut off fails, and gives no part of a file as the whole', async () => {
    await fc.assert(
      fc.asyncProperty(files, pieceSizes, fc.nat(), async (given, sizes, cut) => {
        const { type, bytes } = await encode(given)
        const whole = []
        const pieces = inPieces(bytes.subarray(0, cut % (bytes.length - '--\r\n'.length)), sizes)
        await expect(read(type, pieces, whole)).rejects.toMatchObject({ code: 'invalid_request' })
        expect(whole).toEqual(given.slice(0, whole.length))
      }),
      { numRuns: 400 },
    )
  })
})
