"""An OPC UA server made of asyncua, with security on."""

from datetime import UTC, datetime, timedelta

from asyncua import Server, ua
from asyncua.crypto.cert_gen import setup_self_signed_certificate
from asyncua.crypto.permission_rules import User, UserRole
from cryptography.x509.oid import ExtendedKeyUsageOID

from stillwell_sim.bench.children import free_address


class Plc:
    """It takes only encrypted sessions of one user."""

    def __init__(self, folder, names=("a", "b")):
        self.url, self._folder, self._names = f"opc.tcp://{free_address()}/plc", folder, names
        self.logins = 0
        (folder / "password").write_text("s3cret\n")
        self.keys = {"url": self.url, "username": "watcher", "password_file": folder / "password"}

    def get_user(self, _server, username=None, password=None, certificate=None):
        self.logins += 1
        return User(UserRole.User) if (username, password) == ("watcher", "s3cret") else None

    async def _certify(self):
        files = self._folder / "plc.pem", self._folder / "plc.der"
        await setup_self_signed_certificate(*files, "urn:plc", "localhost", [ExtendedKeyUsageOID.SERVER_AUTH], {})
        await self.server.load_private_key(files[0])
        await self.server.load_certificate(files[1])

    async def __aenter__(self):
        self.server = server = Server(user_manager=self)
        await server.init()
        await server.set_application_uri("urn:plc")
        server.set_endpoint(self.url)
        server.set_security_policy([ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt])
        await self._certify()
        await server.register_namespace("urn:plant")
        area = await server.nodes.objects.add_folder(2, "North")
        self.area = area
        self.nodes = {name: await area.add_variable(f"ns=2;s={name}", f"2:{name}", 1.0) for name in self._names}
        await server.start()
        return self

    async def __aexit__(self, *_):
        await self.server.stop()

    async def tell(self, node, value):
        """Of the server itself."""
        await self.server.write_attribute_value(ua.NodeId(node), ua.DataValue(value))

    async def set(self, name, value, code="Good", age_s=0, server_age_s=0):
        source, server = (datetime.now(UTC) - timedelta(seconds=each) for each in (age_s, server_age_s))
        data = ua.DataValue(
            ua.Variant(float(value)), ua.StatusCode(code), SourceTimestamp=source, ServerTimestamp=server
        )
        await self.server.write_attribute_value(self.nodes[name].nodeid, data)
