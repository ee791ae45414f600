// Loaded into QEMU before its own code. A userfaultfd serves only the process that made it, so this makes one, and
// leaves it where hostd looks for it. Without one, hostd finds changed pages by comparing.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

// As in hostd/vmm/write-tracker.ts.
enum { DESCRIPTOR = 200 };
// From Linux 6.7, whose headers the system may lack: the kernel lifts a page's protection by itself at the first write.
enum { WP_UNPOPULATED = 1 << 13, WP_ASYNC = 1 << 15 };

__attribute__((constructor)) static void offer_descriptor(void) {
  int made = syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
  if (made < 0) return;
  struct uffdio_api wanted = {.api = UFFD_API, .features = WP_UNPOPULATED | WP_ASYNC};
  if (ioctl(made, UFFDIO_API, &wanted) == 0) dup3(made, DESCRIPTOR, O_CLOEXEC);
  close(made);
}
