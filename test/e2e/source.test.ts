import { execFileSync } from 'node:child_process'
import fs from 'node:fs'
import path from 'node:path'
import { setTimeout } from 'node:timers/promises'
import { expect, test } from 'vitest'
import { writeFiles } from '../folders.ts'
import { cliEnvironment, runProgram } from './clients.ts'
import { gitServer } from './git-server.ts'
import { expectTraced, traceOf, useConnectedPlatform, webServer } from './internet.ts'
import { CATNAP, failure, LONG, sh, SMALL, stateOf, untilFile } from './platform.ts'

const platform = useConnectedPlatform()
const create = (settings) => platform.api('POST', '/v1/sandboxes', { ...SMALL, ...settings })

test('a repository is the workspace, and a clone that fails fails the create with its reason', async () => {
  const { url, git, commit } = await gitServer(platform)
  commit({ README: 'first' })
  git('checkout', '--quiet', '-b', 'topic')
  commit({ README: 'second' })
  git('checkout', '--quiet', 'main')
  const sandbox = await platform.sandbox({ source: { git: { url, ref: 'topic', depth: 1 } } })
  await sandbox.files.write('note', 'relative')
  expect(await sh(sandbox, 'pwd; cat README; echo; git rev-list --count HEAD; git status --short --branch')).toBe(
    '/home/user/workspace\nsecond\n1\n## topic...origin/topic\n?? note',
  )

  expect(await create({ name: 'cloned', source: { git: { url, ref: 'nowhere' } } })).toMatchObject(
    failure(400, 'source_failed', /Remote branch nowhere not found/),
  )
  expect((await platform.api('GET', '/v1/sandboxes/cloned')).status).toBe(404)
  for (const [source, problem] of [
    [{ git: { url: 'git@github.com:acme/app.git' } }, /SSH is not supported/],
    [{ git: { url: 'https://me:hunter2@git.test/app' } }, /^(?!.*hunter2).*password/],
    [{ git: { url, ref: '--upload-pack=id' } }, /source.git.ref/],
    [{ git: { url, secret: 'unknown' } }, /no secret "unknown"/],
    [{}, /one of git and tarball/],
  ])
    expect(await create({ source })).toMatchObject(failure(400, 'invalid_request', problem))
})

test('a ref may be a tag, a commit or any other ref, and a tarball is unpacked', LONG, async () => {
  const { url, git, commit } = await gitServer(platform)
  const first = commit({ README: 'first' })
  git('tag', 'v1')
  git('branch', '20240101')
  git('checkout', '--quiet', '--detach')
  git('update-ref', 'refs/pull/7/head', commit({ README: 'pulled' }))
  git('checkout', '--quiet', 'main')
  commit({ README: 'last' })
  for (const { text, ...options } of [
    { text: 'last' },
    { ref: 'v1', text: 'first' },
    { ref: '20240101', depth: 1, text: 'first' },
    { ref: first, depth: 1, text: 'first' },
    { ref: first.slice(0, 8), text: 'first' },
    { ref: 'refs/pull/7/head', text: 'pulled' },
  ]) {
    await using sandbox = await platform.sandbox({ source: { git: { url, ...options }, path: '~/a "b"' } })
    expect(await sh(sandbox, 'pwd; git status --short; cat README')).toBe(`/home/user/a "b"\n${text}`)
  }
  expect(await create({ source: { git: { url } }, network: { default: 'deny' } })).toMatchObject(
    failure(400, 'source_failed', /403/),
  )

  const folder = writeFiles(fs.mkdtempSync(path.join(platform.scratch, 'tar-')), { 'top/deep/file': 'packed' })
  const archive = execFileSync('tar', ['-cz', 'top'], { cwd: folder })
  const server = await webServer(
    ({ url: asked }, response) => (asked === '/app.tgz' ? response.end(archive) : response.writeHead(404).end()),
    { secure: false },
  )
  const flags = [
    '--memory',
    '256',
    '--disk',
    '1g',
    '--tarball',
    server.url('files.test', '/app.tgz'),
    '--strip-components',
    '1',
  ]
  const ran = await runProgram(CATNAP, ['sandbox', 'run', ...flags, '--', 'ls -A; cat deep/file'], {
    env: cliEnvironment(platform),
  })
  expect(ran).toMatchObject({ status: 0, stdout: 'deep\npacked' })
  expect(await create({ source: { tarball: { url: server.url('files.test', '/gone') } } })).toMatchObject(
    failure(400, 'source_failed', /404/),
  )
})

test("a clone makes its folder, shows no token of its URL, and leaves a volume's repository alone", LONG, async () => {
  const { url, commit } = await gitServer(platform)
  commit({ README: 'first' })
  await platform.catnap.volumes.create({ name: 'work', sizeMiB: 128 })
  const mounts = [{ volume: 'work', path: '/work' }]
  const git = { url: url.replace('//', '//the-token@') }
  const outside = await platform.sandbox({ source: { git, path: '/srv/new/app' }, sudo: false })
  expect(await sh(outside, 'pwd; stat -c %U . README')).toBe('/srv/new/app\nuser\nuser')
  expect(outside.info.source.git).toEqual({ url })
  await expectTraced(outside, { type: 'exec', user: 'root' })
  expect(JSON.stringify(await traceOf(outside))).not.toContain('the-token')

  const settings = { mounts, source: { git, path: '/work/app' } }
  const first = await platform.sandbox(settings)
  await sh(first, 'git branch unpushed; echo edited >README')
  await first.delete()
  expect(await create(settings)).toMatchObject(failure(400, 'source_failed', /mount at \/work has a repository/))
  expect(await sh(await platform.sandbox({ mounts }), 'cd /work/app; git branch --list unpushed; cat README')).toMatch(
    /unpushed\nedited$/,
  )
})

test(
  'a private workspace is committed and pushed before each kind of sleep, and the index and branch stay',
  LONG,
  async () => {
    const { url, git, commit } = await gitServer(platform, { password: 'the-real-token' })
    const head = commit({ README: 'first', '.gitignore': 'ignored' })
    await platform.catnap.secrets.set('git', { value: 'the-real-token', hosts: ['git.test'] })
    await platform.catnap.secrets.set('elsewhere', { value: 'another', hosts: ['other.test'] })
    expect(await create({ source: { git: { url, secret: 'elsewhere' } } })).toMatchObject(
      failure(400, 'invalid_request', /only to other.test/),
    )
    const sandbox = await platform.sandbox({ source: { git: { url, secret: 'git', autoCommit: { push: true } } } })
    const ref = `refs/catnap/${sandbox.id}`
    const view = 'sha1sum .git/index; git rev-parse HEAD; git --no-optional-locks status --short --branch'
    await sh(
      sandbox,
      'echo staged >README; git add README; echo edited >README; touch ignored new; ! grep -r the-real-token .git/config',
    )
    const before = await sh(sandbox, view)
    await sandbox.standby()
    expect([git('ls-tree', '--name-only', ref), git('show', `${ref}:README`), git('rev-parse', `${ref}^`)]).toEqual([
      '.gitignore\nREADME\nnew',
      'edited',
      head,
    ])
    expect(await sh(sandbox, view)).toBe(before)
    await expectTraced(sandbox, { type: 'workspace.committed', ref, commit: git('rev-parse', ref) })

    const idle = async () => {
      await sandbox.update({ idleSeconds: 1 })
      await expect.poll(stateOf(sandbox)).toBe('frozen')
      await sandbox.update({ idleSeconds: 600 })
    }
    for (const [name, sleep] of Object.entries({
      idle,
      archive: () => sandbox.standby({ tier: 'archive' }),
      pause: () => sandbox.pause(),
      stop: () => sandbox.stop(),
    })) {
      await sandbox.files.write('README', name)
      await sleep()
      expect(git('show', `${ref}:README`)).toBe(name)
      await sandbox.resume()
    }
    await sandbox.standby()
    expect([git('rev-list', '--count', ref), git('rev-parse', 'main')]).toEqual(['6', head])

    // A filter holds the commit until a call, which would never come if calls waited for it, lets it go on.
    await sh(
      sandbox,
      `echo '*.slow filter=slow' >.git/info/attributes; touch a.slow; git config filter.slow.clean 'touch /tmp/began; until [ -e /tmp/go ]; do sleep 0.1; done; cat'`,
    )
    const sleeping = sandbox.standby()
    await untilFile(sandbox, '/tmp/began')
    await sh(sandbox, 'touch /tmp/go')
    await sleeping
    expect(git('ls-tree', '--name-only', ref)).toContain('a.slow')

    // A pause that comes during the commit of an idle sandbox has a commit of its own, which must not be frozen.
    const opening = Promise.withResolvers()
    const gate = await webServer((_, response) => opening.promise.then(() => response.end()), { secure: false })
    await sh(sandbox, 'echo more >a.slow')
    await sh(sandbox, `git config filter.slow.clean 'curl -s ${gate.url('gate.test')} >/dev/null; cat'`)
    await sandbox.update({ idleSeconds: 1 })
    await expect.poll(() => gate.requests.length).toBeGreaterThan(0)
    const pausing = sandbox.pause()
    await setTimeout(1000)
    opening.resolve()
    await pausing
    await sandbox.update({ idleSeconds: 600 })
    await sandbox.resume()
    await sh(sandbox, 'rm .git/info/attributes')

    const checkpoint = await sandbox.checkpoint()
    await sandbox.files.write('README', 'undone')
    await sandbox.standby()
    const undone = git('rev-parse', ref)
    await sandbox.rollback(checkpoint.id)
    await sandbox.files.write('README', 'redone')
    await sandbox.standby()
    expect([git('show', `${ref}:README`), git('rev-parse', `${ref}^2`)]).toEqual(['redone', undone])
    const copy = await platform.sandbox({ checkpoint: checkpoint.id })
    expect([copy.info.source, await sh(copy, 'pwd')]).toEqual([{ git: { url } }, '/home/user/workspace'])
    await expectTraced(sandbox, { type: 'workspace.committed', commit: git('rev-parse', ref) })
    expect((await traceOf(sandbox)).filter(({ type }) => type === 'workspace.failed')).toEqual([])

    await sh(sandbox, 'rm -rf .git')
    expect(await sandbox.standby()).toMatchObject({ state: 'standby' })
    await expectTraced(sandbox, { type: 'workspace.failed', error: expect.stringContaining('not a git repository') })
  },
)
