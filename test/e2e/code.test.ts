import { expect, test } from 'vitest'
import { cliEnvironment, runProgram, unreliable } from './clients.ts'
import { CATNAP, failure, LONG, sh, untilFile, usePlatform } from './platform.ts'

const platform = usePlatform()
const JS = { language: 'javascript' }
const text = ({ results, error }) => error ?? results.map((result) => result['text/plain']).join()

/** Interrupts the code once it has printed something, and gives its last line. */
async function interrupted(sandbox, code, options = {}) {
  let last
  for await (last of sandbox.code.stream(code, options))
    if (last.type === 'stdout') await sandbox.code.interrupt(options.language)
  return last
}

test('Python keeps its variables, and gives output, values, rich results and errors', async () => {
  const { code, id } = await platform.sandbox({ env: { GREETING: 'héllo' } })
  const first = await platform.api('POST', `/v1/sandboxes/${id}/code`, {
    language: 'python',
    code: 'import os, sys\nx = 6\nprint(os.environ["GREETING"])\nos.system("echo 🐈 >&2")\nx * 7',
  })
  expect(first.body).toMatchObject({
    results: [{ 'text/plain': '42' }],
    stdout: 'héllo\n',
    stderr: '🐈\n',
    error: null,
  })
  expect((await code.run('{"a": [x, None]}')).results).toEqual([
    { 'text/plain': "{'a': [6, None]}", 'application/json': { a: [6, null] } },
  ])
  const html = await code.run(
    'class T:\n  def _repr_html_(self): return "<b>hi</b>"\n  def _repr_png_(self): return b"PNG"\ndisplay(T())',
  )
  expect(html.results).toMatchObject([{ 'text/html': '<b>hi</b>', 'image/png': btoa('PNG') }])
  expect(await code.run('def f():\n  return 1 / 0\nprint("before")\nf()')).toMatchObject({
    stdout: 'before\n',
    error: {
      name: 'ZeroDivisionError',
      message: 'division by zero',
      traceback: expect.stringMatching(/line 2, in f\n +return 1 \/ 0/),
    },
  })
  for (const [cell, name] of Object.entries({
    'x +': 'SyntaxError',
    'sys.exit(3)': 'SystemExit',
    'input()': 'EOFError',
  }))
    expect((await code.run(cell)).error.name).toBe(name)
  expect(text(await code.run('os.environ["GREETING"], x', { env: { GREETING: 'once' } }))).toBe("('once', 6)")
  expect(text(await code.run('os.environ["GREETING"]'))).toBe("'héllo'")
  expect(text(await code.run('os.environ["LANG"]', { env: { LANG: 'C' } }))).toBe("'C'")
  expect(text(await code.run('os.environ["LANG"]'))).toBe("'C.UTF-8'")
  const install = 'import site\nos.system(f"mkdir -p {site.USER_SITE}; echo size = 3 >{site.USER_SITE}/fresh.py")'
  expect(text(await code.run(`${install}\nimport fresh\nfresh.size`))).toBe('3')
  expect((await code.run('x', { context: 'other' })).error.name).toBe('NameError')
  await expect(code.run('x', { context: 'other', ...JS })).rejects.toMatchObject({
    status: 400,
    message: expect.stringMatching(/runs python/),
  })
  expect(await platform.api('POST', `/v1/sandboxes/${id}/code`, { language: 'ruby', code: '1' })).toMatchObject(
    failure(400, 'invalid_request', /language/),
  )

  expect(await interrupted({ code }, 'print("go")\nwhile True: pass')).toMatchObject({
    type: 'end',
    error: { name: 'KeyboardInterrupt' },
  })
  expect((await code.run('while True: pass', { timeoutSeconds: 0.5 })).error).toMatchObject({ name: 'Timeout' })
  expect(text(await code.run('x'))).toBe('6')

  expect((await code.run('os._exit(7)')).error).toMatchObject({
    name: 'ContextDied',
    message: expect.stringContaining('status 7'),
  })
  expect((await code.run('x')).error.name).toBe('NameError')
})

test('JavaScript has top-level await and repeated declarations, and outlives an endless loop', async () => {
  const sandbox = await platform.sandbox()
  const run = (cell) => sandbox.code.run(cell, JS)
  expect(
    await run('const x = await Promise.resolve(6); console.log("out"); console.error("err"); ({ y: x * 7 })'),
  ).toMatchObject({
    results: [{ 'text/plain': '{ y: 42 }', 'application/json': { y: 42 } }],
    stdout: 'out\n',
    stderr: 'err\n',
    error: null,
  })
  expect(text(await run('const x = 1n; [x, require("path").sep, (await import("node:os")).EOL]'))).toBe(
    "[ 1n, '/', '\\n' ]",
  )
  expect([text(await run('{ a: 1, b: 2 }')), text(await run('{ let a = 1; a }'))]).toEqual(['{ a: 1, b: 2 }', '1'])
  const imports =
    'import fs, { constants as c } from "node:fs"\nimport * as os from "os";\n[typeof fs.open, c.F_OK, os.EOL, "import(x)"]'
  expect((await run(imports)).results[0]['application/json']).toEqual(['function', 0, '\n', 'import(x)'])
  expect((await run('display("<i>", "text/html")')).results).toEqual([{ 'text/html': '<i>' }])
  expect((await run('function f() { throw new RangeError("far") }\nf()')).error).toEqual({
    name: 'RangeError',
    message: 'far',
    traceback: expect.stringMatching(/^RangeError: far\n +at f \(cell-\d+:1:\d+\)\n +at cell-\d+:2:1$/),
  })
  for (const loop of [
    'console.log("go"); for (;;);',
    'await new Promise((go) => setTimeout(go)); console.log("go"); for (;;);',
    'console.log("go"); await new Promise(() => {})',
  ])
    expect(await interrupted(sandbox, loop, JS)).toMatchObject({
      error: { name: 'Interrupted' },
    })
  await run('void setTimeout(() => { require("fs").writeFileSync("looping", ""); for (;;); }, 500)')
  await untilFile(sandbox, 'looping')
  expect((await sandbox.code.run('await new Promise(() => {})', { ...JS, timeoutSeconds: 0.5 })).error.name).toBe(
    'Timeout',
  )
  expect(text(await run('x'))).toBe('1n')
})

test('variables outlive standby and a fork, whose random numbers differ unless they were seeded', LONG, async () => {
  const sandbox = await platform.sandbox()
  await sandbox.code.run('import random\nkept = random.random()')
  await sandbox.code.run('from random import *\nseed(1)', { context: 'seeded' })
  await sandbox.code.run('let kept = Math.random()', JS)
  await sandbox.standby({ tier: 'disk' })
  const all = [sandbox, ...platform.owning(await sandbox.fork({ count: 2 }))]
  const distinct = async (cell, options) =>
    new Set(await Promise.all(all.map(async ({ code }) => text(await code.run(cell, options))))).size
  expect([await distinct('kept'), await distinct('kept', JS)]).toEqual([1, 1])
  expect([await distinct('random.random()'), await distinct('Math.random()', JS)]).toEqual([3, 3])
  expect(await distinct('random()', { context: 'seeded' })).toBe(1)
  expect(text(await all[1].code.run('import os; os.environ["CATNAP_SANDBOX_ID"]'))).toBe(`'${all[1].id}'`)
})

test('a context that died between two calls, or with a boot, says so once and runs nothing', LONG, async () => {
  const sandbox = await platform.sandbox()
  const { code } = sandbox
  const dead = (cause) => ({ name: 'ContextDied', message: expect.stringContaining(cause), traceback: '' })
  await code.run('x = 1')
  await (await sandbox.processes.get((await code.contexts())[0].processId)).kill()
  expect(await code.contexts()).toEqual([
    { name: 'python', language: 'python', cwd: '/home/user', state: 'dead', processId: null },
  ])
  expect((await code.run('open("ran", "w")')).error).toEqual(dead('signal 9'))
  expect(await sh(sandbox, 'ls')).toBe('')
  expect((await code.run('held = [bytearray(b"x") * 2**24 for _ in range(99)]')).error).toEqual(dead('out of memory'))
  const deaf = 'import signal\nsignal.signal(2, signal.SIG_IGN)\nwhile True: pass'
  expect((await code.run(deaf, { timeoutSeconds: 0.5 })).error).toEqual(dead('ignored an interrupt'))

  await code.reset('tmp', { cwd: '/tmp', user: 'root' })
  expect(text(await code.run('import os; os.getcwd(), os.getuid()', { context: 'tmp' }))).toBe("('/tmp', 0)")
  await sandbox.stop()
  await sandbox.resume()
  expect((await code.run('1', { context: 'tmp' })).error).toEqual(dead('booted'))
  expect(text(await code.run('import os; os.getcwd()', { context: 'tmp' }))).toBe("'/tmp'")
  await code.reset('tmp')
  expect((await code.run('os', { context: 'tmp' })).error.name).toBe('NameError')
  await code.remove('tmp')
  await expect(code.interrupt('tmp')).rejects.toMatchObject({ status: 404, code: 'context_not_found' })
})

test(
  'a stream that is cut goes on whole, a repeat runs nothing, and a flood is cut off at its limit',
  LONG,
  async () => {
    const { id } = await platform.sandbox()
    const { catnap, cut } = await unreliable(platform)
    const { code } = await catnap.sandboxes.get(id)
    let printed = ''
    for await (const line of code.stream('import time\nfor n in range(5):\n  print(n); time.sleep(0.3)')) {
      printed += line.text ?? ''
      if (line.type === 'stdout') cut()
    }
    expect(printed).toBe('0\n1\n2\n3\n4\n')
    const again = () => code.run('n += 1; n', { idempotencyKey: 'once' })
    expect([text(await again()), text(await again())]).toEqual(['5', '5'])
    const { bytes } = await platform.api('POST', `/v1/sandboxes/${id}/code`, { code: 'print(n); n', stream: true })
    expect(
      String(bytes)
        .trim()
        .split('\n')
        .map((line) => JSON.parse(line).type),
    ).toEqual(['started', 'stdout', 'result', 'end'])

    const flood = await code.run('for _ in range(20): print("é" * 2**19)\ndisplay("x" * 9 * 2**20)\nn')
    expect([flood.truncated, flood.stdout, text(flood)]).toEqual([true, 'é'.repeat(2 ** 19), '5'])
    expect(text(await code.run('import asyncio\nawait asyncio.sleep(0, "slept")'))).toBe("'slept'")
    const cli = await runProgram(CATNAP, ['sandbox', 'code', 'run', id], {
      input: 'print(n)\n1 / 0',
      env: cliEnvironment(platform),
    })
    expect(cli).toMatchObject({ status: 1, stdout: '5\n', stderr: expect.stringContaining('ZeroDivisionError') })
  },
)
