"""With this folder on the path, `import acl` gives a real installation, or else the simulator."""

from tensorbus_ascend_sim._launcher.provider import import_acl

import_acl()
