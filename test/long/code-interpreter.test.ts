import { Sandbox as E2bInterpreter } from '@e2b/code-interpreter'
import { expect, test } from 'vitest'
import { useE2b } from '../e2e/e2b.ts'
import { sh, usePlatform } from '../e2e/platform.ts'

const platform = usePlatform()
const e2b = useE2b(platform)
const SETTINGS = { template: 'code-interpreter', memoryMiB: 1024 }
const text = ({ results, error }) => error ?? results.map((result) => result['text/plain']).join()

test('a dataframe that was loaded once is plotted by a sandbox that slept and by its fork', async () => {
  const sandbox = await platform.sandbox(SETTINGS)
  const { code } = sandbox
  const loaded =
    'import sys; [name in sys.modules for name in ("numpy", "pandas", "matplotlib.pyplot")], type(get_ipython().kernel).__name__'
  expect(text(await code.run(loaded))).toBe("([True, True, True], 'IPythonKernel')")
  await sandbox.files.write('sales.csv', 'month,units\n1,3\n2,5\n3,4\n')
  const table = await code.run('import pandas, numpy\nframe = pandas.read_csv("sales.csv")\nframe')
  expect(table.results).toEqual([
    { 'text/plain': expect.stringContaining('units'), 'text/html': expect.stringContaining('<table') },
  ])
  await sh(sandbox, 'rm sales.csv')
  await sandbox.standby({ tier: 'disk' })
  const [copy] = platform.owning(await sandbox.fork())

  for (const each of [sandbox, copy]) {
    const { results, error } = await each.code.run('frame.plot(x="month", y="units");')
    expect([error, results.length]).toEqual([null, 1])
    expect(Buffer.from(results[0]['image/png'], 'base64').toString('latin1', 1, 4)).toBe('PNG')
  }
  for await (const line of copy.code.stream('print("go")\nwhile True: pass')) {
    if (line.type === 'stdout') await copy.code.interrupt()
    expect(line.error?.name ?? line.type).toMatch(/^(started|stdout|KeyboardInterrupt)$/)
  }
  expect((await copy.code.run('{"total": frame.units.sum()}')).results[0]['application/json']).toEqual({ total: 12 })
  expect((await code.run('frame["price"]')).error).toMatchObject({
    name: 'KeyError',
    message: "'price'",
    traceback: expect.stringMatching(/^[\P{Cc}\n]*frame\["price"\][\P{Cc}\n]*$/u),
  })
  expect(await code.run('!echo magic\nimport asyncio\nawait asyncio.sleep(0, 1)')).toMatchObject({
    stdout: expect.stringContaining('magic'),
    results: [{ 'text/plain': '1' }],
  })
  expect((await code.run('1 +')).error.name).toBe('SyntaxError')
})

test('each clone draws numbers of its own from random and numpy, unless its user seeded them', async () => {
  const sandboxes = [await platform.sandbox(SETTINGS), await platform.sandbox(SETTINGS)]
  const distinct = (all) =>
    Promise.all(
      ['random.random()', 'numpy.random.rand()'].map(async (cell) => {
        const drawn = await Promise.all(all.map(({ code }) => code.run(`import random, numpy; ${cell}`)))
        return new Set(drawn.map(text)).size
      }),
    )
  expect(await distinct(sandboxes)).toEqual([2, 2])
  expect(await distinct(platform.owning(await sandboxes[0].fork({ count: 2 })))).toEqual([2, 2])
  await sandboxes[0].code.run('random.seed(1); numpy.random.seed(1)')
  expect(await distinct(platform.owning(await sandboxes[0].fork({ count: 2 })))).toEqual([1, 1])

  await sandboxes[1].update({ sudo: false })
  await sandboxes[1].code.reset('python')
  expect(text(await sandboxes[1].code.run('import os; os.system("sudo true") == 0'))).toBe('False')
})

test("E2B's interpreter gets this template by default, and a chart from it after a standby", async () => {
  const sandbox = e2b.owning(await E2bInterpreter.create({ timeoutMs: 1_000_000, requestTimeoutMs: 600_000 }))
  const table = await sandbox.runCode('import pandas; frame = pandas.DataFrame({"units": [3, 5, 4]}); frame', {
    timeoutMs: 0,
  })
  expect(table.results).toMatchObject([{ isMainResult: true, html: expect.stringContaining('<table') }])
  await e2b.sleep(sandbox)
  const { results } = await sandbox.runCode('frame.plot();', { timeoutMs: 0 })
  expect(results).toMatchObject([{ isMainResult: false, png: expect.stringMatching(/^iVBOR/) }])
})
