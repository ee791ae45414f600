// Repositories that a test makes, served by git's own http-backend.
import { execFileSync, spawnSync } from 'node:child_process'
import fs from 'node:fs'
import path from 'node:path'
import { writeFiles } from '../folders.ts'
import { webServer } from './internet.ts'

const AUTHOR = ['-c', 'user.name=test', '-c', 'user.email=test@example.com']

/** With a `password`, it speaks TLS and asks for that. `commit` returns the new commit's hash. */
export async function gitServer(platform, { password } = {}) {
  const root = fs.mkdtempSync(path.join(platform.scratch, 'git-'))
  const folder = path.join(root, 'app')
  fs.mkdirSync(folder)
  const git = (...args) => execFileSync('git', [...AUTHOR, ...args], { cwd: folder, encoding: 'utf8' }).trim()
  git('init', '--quiet', '--initial-branch=main')
  git('config', 'http.receivepack', 'true')
  const server = await webServer(
    ({ url, method, headers, body }, response) => {
      if (password && headers.authorization !== `Basic ${btoa(`x-access-token:${password}`)}`)
        return response.writeHead(401, { 'www-authenticate': 'Basic' }).end()
      const [PATH_INFO, QUERY_STRING = ''] = url.split('?')
      const env = {
        PATH: process.env.PATH,
        GIT_PROJECT_ROOT: root,
        GIT_HTTP_EXPORT_ALL: '1',
        REQUEST_METHOD: method,
        PATH_INFO,
        QUERY_STRING,
        CONTENT_TYPE: headers['content-type'] ?? '',
        HTTP_CONTENT_ENCODING: headers['content-encoding'] ?? '',
        GIT_PROTOCOL: headers['git-protocol'] ?? '',
      }
      const { stdout } = spawnSync('git', ['http-backend'], { env, input: body })
      const end = stdout.indexOf('\r\n\r\n')
      const { Status = '200', ...rest } = Object.fromEntries(
        stdout
          .toString('utf8', 0, end)
          .split('\r\n')
          .map((line) => line.split(': ')),
      )
      response.writeHead(Number.parseInt(Status), rest).end(stdout.subarray(end + 4))
    },
    { secure: Boolean(password) },
  )
  const commit = (files) => {
    writeFiles(folder, files)
    git('add', '--all')
    git('commit', '--quiet', '--message', Object.keys(files).join())
    return git('rev-parse', 'HEAD')
  }
  return { url: server.url('git.test', '/app'), git, commit }
}
