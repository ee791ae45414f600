import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { parseInput } from '../../protocol/parse.ts'
import { BuildTemplate } from '../../protocol/templates.ts'
import { parseDevcontainer, substitute } from '../../worker/builds/devcontainer-file.ts'
import { cleanText, lineOfStep, STEP } from '../../worker/builds/dockerfile.ts'
import { BuildFailure } from '../../worker/builds/order.ts'
import { parseImage, profileOf } from '../../worker/builds/profile.ts'
import { advance } from '../../worker/builds/workshop.ts'

const saved = fc.record({ mark: fc.constantFrom('', '\uFEFF'), lineEnd: fc.constantFrom('\n', '\r\n') })

test("a step's line is found in a Dockerfile however it is laid out and saved", async () => {
  const step = fc.record({
    before: fc.constantFrom('', '\n', '# FROM nothing\n', '  \n# note\n'),
    text: fc.constantFrom(
      'RUN true',
      'run a \\\n  # within\n  b',
      'RUN <<END\nFROM here\nEND',
      'COPY ["a", "b"]',
      'ARG x',
    ),
  })
  await fc.assert(
    fc.property(fc.array(fc.array(step), { minLength: 1 }), saved, (stages, { mark, lineEnd }) => {
      let text = 'ARG global\n'
      const expected = stages.flatMap((steps, stage) =>
        [{ before: '', text: 'from scratch' }, ...steps].map((each, index) => {
          text += each.before
          const line = text.split('\n').length
          text += `${each.text}\n`
          return [
            `${stages.length > 1 ? `[${stage + 1}/${stages.length}] ` : ''}STEP ${index + 1}/${steps.length + 1}: …`,
            line,
          ]
        }),
      )
      const dockerfile = cleanText(mark + text.replaceAll('\n', lineEnd))
      expect(expected.map(([said]) => [said, lineOfStep(dockerfile, said)])).toEqual(expected)
    }),
  )
})

test('the last step and the start of its output are found wherever the log is cut', async () => {
  const line = fc.constantFrom(
    'STEP 1/2: FROM a\n',
    '[2/3] STEP 2/2: RUN b\n',
    'says STEP 9/9: no\n',
    '\n',
    `${'x'.repeat(300)}\n`,
  )
  await fc.assert(
    fc.property(fc.array(line), fc.integer({ min: 1, max: 40 }), (lines, size) => {
      const [log, progress] = [lines.join(''), { offset: 0, logStart: 0, line: '', mark: null }]
      for (let start = 0; start < log.length; start += size)
        advance(progress, log.slice(start, start + size), start, STEP)
      const last = lines.findLastIndex((each) => STEP.test(each))
      expect([progress.mark, log.slice(progress.logStart)]).toEqual([
        lines[last]?.trim() ?? null,
        lines.slice(last + 1).join(''),
      ])
    }),
  )
})

test('comments, trailing commas and line ends change nothing in a devcontainer.json, and unknown keys are named', async () => {
  const text = fc.string({ unit: fc.constantFrom('a', '/', '*', ',', '}', '"', '\\', ' ', 'é'), minLength: 1 })
  const extra = fc.uniqueArray(fc.constantFrom('features', 'mounts', 'runArgs', 'constructor'))
  await fc.assert(
    fc.property(text, extra, saved, (value, keys, { mark, lineEnd }) => {
      const json = {
        image: 'debian',
        containerEnv: { A: value },
        postCreateCommand: [value],
        ...Object.fromEntries(keys.map((key) => [key, {}])),
      }
      const untidy = `${mark}/* ${lineEnd} */${JSON.stringify(json, null, 1)
        .replaceAll(/(?<![{[,])\n/g, ', // note\n')
        .replaceAll('\n', lineEnd)}`
      const { settings, warnings } = parseDevcontainer(untidy)
      expect(settings).toEqual(parseDevcontainer(JSON.stringify(json)).settings)
      expect([settings.containerEnv, settings.postCreateCommand]).toEqual([{ A: value }, [[value]]])
      expect(warnings).toEqual(keys.map((key) => expect.stringContaining(`"${key}"`)))
    }),
  )
})

test('any text is a devcontainer.json or is refused with a cause', async () => {
  const keys = fc.constantFrom('image', 'build', 'containerEnv', 'postStartCommand', 'remoteUser', '__proto__')
  await fc.assert(
    fc.property(fc.oneof(fc.string(), fc.json(), fc.dictionary(keys, fc.jsonValue()).map(JSON.stringify)), (text) => {
      const outcome = (() => {
        try {
          return parseDevcontainer(text).warnings
        } catch (error) {
          return error instanceof BuildFailure ? [] : error
        }
      })()
      expect(outcome).toBeInstanceOf(Array)
    }),
  )
  expect(() => parseDevcontainer('{\n"image": "a"\n"name": "b"}')).toThrow(/line 3.*CommaExpected/)
  expect(() => parseDevcontainer('{"a":'.repeat(50_000))).toThrow(/nested too deeply/)
})

test("a dev container's variables are filled in, and the shell's are left", () => {
  const scope = { folder: '/w/app', localEnv: { A: '$&' }, containerEnv: { PATH: '/bin' } }
  const text =
    '${containerEnv:PATH} ${localEnv:A} ${localEnv:B:a:b} ${localEnv:toString}${localWorkspaceFolderBasename} ${HOME} ${x:-1}'
  expect(substitute(text, scope)).toBe('/bin $& a:b app ${HOME} ${x:-1}')
})

test("an image's own command starts only if something says what it serves", () => {
  const image = (config, architecture) =>
    parseImage(JSON.stringify({ FromImageID: 'id', Config: JSON.stringify({ architecture, config }) }))
  const profile = (config, fields = {}) =>
    profileOf(image(config), parseInput(BuildTemplate, { name: 'a', image: 'b', ...fields }))
  const server = { Entrypoint: ['run'], Cmd: ['it'], ExposedPorts: { '80/tcp': {}, '53/udp': {} }, Env: ['A=b=c\nd'] }
  expect(profile(server)).toMatchObject({
    user: 'root',
    env: { A: 'b=c\nd' },
    services: [{ command: { argv: ['run', 'it'] }, port: 80 }],
  })
  expect([profile({ Cmd: ['bash'] }).services, profile(server, { start: null }).services]).toEqual([[], []])
  expect(profile({ Cmd: ['it'] }, { readyPort: 9 }).ready.ports).toEqual([9])
  expect(profile(server, { start: 'mine' })).toMatchObject({
    services: [{ command: { script: 'mine' } }],
    ready: { ports: [] },
  })
  expect(() => profile({}, { readyPort: 9 })).toThrow(/nothing to start/)
  expect(() => image({}, 'arm64')).toThrow(/linux\/arm64/)
})
