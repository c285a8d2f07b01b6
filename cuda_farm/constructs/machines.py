"""How your own machines prove who they are: by a certificate, through IAM Roles Anywhere."""

from collections.abc import Mapping

from aws_cdk import Aws, Stack
from aws_cdk import aws_iam as iam
from aws_cdk import aws_rolesanywhere as anywhere
from constructs import Construct

from cuda_farm.config.names import AUTHORITY_CONTEXT, fleet_key
from cuda_farm.config.user_folder import authority_certificate
from cuda_farm.constructs.fleet import Fleet
from cuda_farm.core.errors import FarmError

SERVICE = "rolesanywhere.amazonaws.com"
# The shortest allowed. A revoked certificate's last session can register workers for this long.
# A worker that has registered needs no certificate, and keeps its access until it is deleted.
SESSION_SECONDS = 900


class MachineAccess(Construct):
    """Whoever has the authority's private key can join a machine, and so receive the farm's jobs.

    Without `certificate`, it is the one that `cuda-farm up` or `cuda-farm machine authority` made.
    """

    def __init__(
        self, scope: Construct, id: str, *, fleets: Mapping[str, Fleet], certificate: str | None
    ) -> None:
        super().__init__(scope, id)
        certificate = certificate or self._own_certificate()
        if "PRIVATE KEY" in certificate:
            raise FarmError(
                f"{self.node.path}: that holds a private key. Give only the certificate."
            )
        self.anchor = anywhere.CfnTrustAnchor(
            self,
            "Anchor",
            name=Aws.STACK_NAME,
            enabled=True,
            source=anywhere.CfnTrustAnchor.SourceProperty(
                source_type="CERTIFICATE_BUNDLE",
                source_data=anywhere.CfnTrustAnchor.SourceDataProperty(
                    x509_certificate_data=certificate
                ),
            ),
        )
        self.roles = {name: self._add_role(name, fleet) for name, fleet in fleets.items()}
        self.profile = anywhere.CfnProfile(
            self,
            "Profile",
            name=Aws.STACK_NAME,
            enabled=True,
            duration_seconds=SESSION_SECONDS,
            role_arns=[role.role_arn for role in self.roles.values()],
        )

    def _own_certificate(self) -> str:
        stack_name = Stack.of(self).stack_name
        path = authority_certificate(stack_name)
        if not ((given := self.node.try_get_context(AUTHORITY_CONTEXT)) or path.exists()):
            raise FarmError(
                "An on-premises fleet needs a certificate authority, and this computer has none "
                f"for {stack_name}. Deploy with `cuda-farm up`, or first run: cuda-farm machine "
                f"authority --stack {stack_name}"
            )
        return str(given or path.read_text())

    def _add_role(self, name: str, fleet: Fleet) -> iam.Role:
        """A certificate names its fleet, so it opens this role and no other."""
        conditions = {
            "ArnEquals": {"aws:SourceArn": self.anchor.attr_trust_anchor_arn},
            "StringEquals": {"aws:PrincipalTag/x509Subject/OU": fleet.resource.attr_fleet_id},
        }
        resources = [fleet.resource.attr_arn, f"{fleet.resource.attr_arn}/worker/*"]
        statements = [
            iam.PolicyStatement(
                actions=["deadline:CreateWorker", "deadline:AssumeFleetRoleForWorker"],
                resources=resources,
            ),
            # A new worker takes over its fleet's tags.
            iam.PolicyStatement(
                actions=["deadline:ListTagsForResource", "deadline:TagResource"],
                resources=resources,
                conditions={"StringEquals": {"deadline:CalledAction": "CreateWorker"}},
            ),
        ]
        principal = iam.ServicePrincipal(SERVICE, conditions=conditions)
        role = iam.Role(
            self,
            f"{fleet_key(name)}Role",
            assumed_by=principal,
            inline_policies={"JoinFleet": iam.PolicyDocument(statements=statements)},
        )
        assert role.assume_role_policy
        role.assume_role_policy.add_statements(
            iam.PolicyStatement(
                actions=["sts:TagSession", "sts:SetSourceIdentity"], principals=[principal]
            )
        )
        return role
